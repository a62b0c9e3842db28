#!/usr/bin/env bash
# Both methods on the model-written sample, from models that are already tuned. It is an illustration.
#   recipes/quickstart.sh [OUT]
# What the stages say goes to OUT/log.txt. If the script is stopped, start it again and it goes on.
set -euo pipefail
source "$(dirname "$0")/common.sh"

OUT=${1:-runs/quickstart}
START=${MODEL:-distilbert/distilbert-base-cased-distilled-squad}
DATA=$ROOT/recipes/sample/domains
DOMAINS=(helpdesk notices diaries)
# The sample is too small to need a launcher, or a second GPU.
export LAUNCH=${LAUNCH:-python} CUDA_VISIBLE_DEVICES=${CUDA_VISIBLE_DEVICES-0}
mkdir -p "$OUT"

# step TITLE COMMAND...: say what happens, and show the command's own output only if it fails.
step() {
  echo "$1"
  "${@:2}" >>"$OUT/log.txt" 2>&1 || { tail -n 5 "$OUT/log.txt" >&2; echo "See $OUT/log.txt." >&2; exit 1; }
}
# lead DIRECTORY: the run's finding, and one table.
lead() { echo; [[ ! -f $1/run.json ]] || json_value lead <"$1/run.json"; }

echo "Dataset experts, on a small model-written sample. The first run downloads 850 MB of models."
SCORED=(--validation_file "$DATA/tune" --test_file "$DATA/test" --do_eval --do_predict)
TRAINED=("${SCORED[@]}" --do_train --global_batch_size 8 --freeze_layers 0 --dropout 0
  --num_train_epochs 2 --eval_strategy epoch --save_strategy no)
step "  1. Scoring the untouched checkpoint" \
  launch run_expert.py --model_name_or_path "$START" "${SCORED[@]}" --output_dir "$OUT/untouched"
step "  2. Training one model on ${DOMAINS[*]}" \
  launch run_multidataset.py --model_name_or_path "$START" --train_file "$DATA/train" "${TRAINED[@]}" \
  --learning_rate 5e-5 --output_dir "$OUT/multi"
for name in "${DOMAINS[@]}"; do
  step "  3. Fine-tuning the expert for $name" \
    launch run_expert.py --model_name_or_path "$OUT/multi" --train_file "$DATA/train/$name.jsonl" "${TRAINED[@]}" \
    --learning_rate 3e-5 --output_dir "$OUT/experts/$name"
done
step "  4. Multiplying the experts" \
  evaluate run_ensemble.py --experts "${DOMAINS[@]/#/$OUT/experts/}" --baseline "$OUT/untouched" --compare "$OUT/multi" \
  --output_dir "$OUT/ensemble"
lead "$OUT/ensemble"

echo "QuesBELM, from Hub models with no training."
step "  Ranking, reading and stacking four sample pages" "$ROOT/recipes/quesbelm_ready.sh" "$OUT"
lead "$OUT/stack"

echo 'Asking the stack "Who won?"'
python "$ROOT/run_answer.py" --model "$OUT/stack" --question "Who won?" --context "After the rain, Mira won the race."
cat <<END

The reports:
  $OUT/ensemble/report.html
  $OUT/stack/report.html
Next, after \`source .venv/bin/activate\`, ask a folder of your own documents:
  python -m utils ask --documents docs --question "What is the server's default port?"
END
