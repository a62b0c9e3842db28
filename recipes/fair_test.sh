#!/usr/bin/env bash
# Does a change help? Train with and without its flags for equally long, over three seeds, and give one verdict.
#   recipes/fair_test.sh DATA OUT FLAG...      such as: recipes/fair_test.sh datasets runs/decay --layer_decay 0.8
# DATA is the course's datasets/ folder, or holds train/ and test/ with a file for each domain.
# MODEL, STEPS and SEEDS change the test, and EXTRA adds flags to both sides. To test several changes, give them one
# PLAIN folder, and the runs without any change are made only once. If the script is stopped, start it again.
set -euo pipefail
source "$(dirname "$0")/common.sh"

[[ $# -ge 3 && $3 == --* ]] || { echo "usage: $0 DATA OUT FLAG..." >&2; exit 2; }
DATA=$1 OUT=$2 CHANGE=("${@:3}")
if [[ " ${CHANGE[*]} " =~ \ --(max.steps|num.train.epochs|seed|test.file|max.predict.samples|output.dir)[\ =] ]]; then
  echo "error: --${BASH_REMATCH[1]} must be the same on both sides. Set STEPS, SEEDS or EXTRA." >&2
  exit 2
fi
MODEL=${MODEL:-distilbert/distilbert-base-cased-distilled-squad} PLAIN=${PLAIN:-$OUT}
if [[ -d $DATA/indomain_train ]]; then
  need "$DATA"/{oodomain_val,oodomain_train}
  # Neither out-of-domain folder is trained or chosen on, so both are test files.
  TRAIN=$DATA/indomain_train SCORED=(--test_file "val=$DATA/oodomain_val" "train=$DATA/oodomain_train" --do_predict)
else
  need "$DATA"/{train,test}
  TRAIN=$DATA/train SCORED=(--test_file "$DATA/test" --max_answer_length 50 --do_predict)
fi
TRAINED=(--model_name_or_path "$MODEL" --train_file "$TRAIN" "${SCORED[@]}" --do_train --max_steps "${STEPS:-200}"
  --global_batch_size 8 --learning_rate 3e-5 --warmup_steps 0.1 --empty_window_rate 0.25 --save_steps 100)

one_seed() {
  # The change goes first, so that a mistake in its flags shows at once.
  launch run_multidataset.py "${TRAINED[@]}" "${CHANGE[@]}" --seed "$1" --output_dir "$2/with"
  launch run_multidataset.py "${TRAINED[@]}" --seed "$1" --output_dir "$PLAIN/seed_$1/without"
  # A model that has no answer head yet has no untouched score.
  local abstains untouched=(--compare "$PLAIN/untouched")
  abstains=$(cat "$PLAIN/seed_$1/without/run.json" 2>/dev/null | json_value abstains || true)
  SEED='' launch run_expert.py --model_name_or_path "$MODEL" "${SCORED[@]}" --handle_impossible_answer "${abstains:-false}" \
    --output_dir "$PLAIN/untouched" || untouched=()
  evaluate run_ensemble.py --experts "$2/with" --baseline "$PLAIN/seed_$1/without" ${untouched[@]+"${untouched[@]}"} \
    --output_dir "$2/report"
}
over_seeds one_seed "$OUT"
