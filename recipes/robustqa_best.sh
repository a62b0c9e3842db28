#!/usr/bin/env bash
# From a checkpoint that is tuned on SQuAD to one model for the course's unseen domains, on two CPU cores.
#   MODEL=deepset/roberta-base-squad2 recipes/robustqa_best.sh DATA OUT
# DATA is the course's datasets/ folder. oodomain_val is only reported on, in OUT/report. The last training is on
# oodomain_train, so OUT/final is few-shot. If the script is stopped, start it again and it goes on.
# STEPS is the length of the multi-dataset step, and 0 leaves out that step, the experts and their average.
set -euo pipefail
source "$(dirname "$0")/common.sh"

[[ $# -eq 2 && ${STEPS:-0} =~ ^(0|[1-9][0-9]*)$ ]] || { echo "usage: [STEPS=NUMBER] $0 DATA OUT" >&2; exit 2; }
DATA=$1 OUT=$2
MODEL=${MODEL:-distilbert/distilbert-base-cased-distilled-squad}
DOMAINS=(squad newsqa nat_questions)
need "${DOMAINS[@]/#/$DATA/indomain_train/}" "$DATA"/{indomain_val,oodomain_train,oodomain_val,oodomain_test}

# Weights, gate and temperature are fitted in domain, so that the rows before the few-shot step stay zero-shot.
SCORED=(--validation_file "$DATA/indomain_val" --max_eval_samples 50 --test_file "$DATA/oodomain_val" --do_eval --do_predict)
launch run_expert.py --model_name_or_path "$MODEL" "${SCORED[@]}" --output_dir "$OUT/untouched"

# The lowest quarter of the layers is frozen, unless they share their weights as ALBERT's do.
SIZES=$(python -c 'import sys, transformers
config = transformers.AutoConfig.from_pretrained(sys.argv[1], local_files_only=True)  # The stage above has fetched it.
print(config.num_hidden_layers, getattr(config, "num_hidden_groups", config.num_hidden_layers) // 4)' "$MODEL")
read -r LAYERS FROZEN <<<"$SIZES"
# The in-domain steps would more than double the training of a model of base size, and RoBERTa ends no better for them.
if ((LAYERS > 6)); then STEPS=${STEPS:-0} RATE=2e-5; else STEPS=${STEPS:-240} RATE=4e-5; fi
TRAINED=(--do_train --global_batch_size 8 --warmup_steps 0.1 --freeze_layers "$FROZEN" --dropout 0
  --empty_window_rate 0.25 --eval_strategy no --save_steps 100)

START=$MODEL LAST=$OUT/few_shot
if ((STEPS)); then
  launch run_multidataset.py --model_name_or_path "$MODEL" --train_file "$DATA/indomain_train" "${TRAINED[@]}" \
    "${SCORED[@]}" --learning_rate "$RATE" --max_steps "$STEPS" --output_dir "$OUT/multi"
  for name in "${DOMAINS[@]}"; do
    launch run_expert.py --model_name_or_path "$OUT/multi" --train_file "$DATA/indomain_train/$name" "${TRAINED[@]}" \
      "${SCORED[@]}" --learning_rate 1.5e-5 --max_steps 20 --seed 1 --output_dir "$OUT/experts/$name"
  done
  EXPERTS=("${DOMAINS[@]/#/$OUT/experts/}")
  launch run_expert.py --model_name_or_path "${EXPERTS[0]}" --average_with "${EXPERTS[@]:1}" "${SCORED[@]}" \
    --output_dir "$OUT/average"
  START=$OUT/average REPORTED=(--experts "${EXPERTS[@]}" --compare_methods --compare "$OUT"/{multi,average,few_shot})
fi

# Half of each batch is from the old domains, so that the model does not forget them. Most of DuoRC's answers stand in
# several places of their plot, and its files mostly give only one.
launch run_multidataset.py --model_name_or_path "$START" --train_file "$DATA"/{oodomain_train,indomain_train} --few_shot \
  --every_occurrence "${TRAINED[@]}" "${SCORED[@]}" --learning_rate "$RATE" --max_steps 240 --seed 2 \
  --output_dir "$OUT/few_shot"

# Without the in-domain steps, the mean with the starting checkpoint takes the place of the experts' average.
if ((!STEPS)); then
  LAST=$OUT/halfway REPORTED=(--experts "$OUT/halfway" --compare "$OUT/few_shot")
  launch run_expert.py --model_name_or_path "$OUT/few_shot" --average_with "$MODEL" "${SCORED[@]}" --output_dir "$LAST"
fi

evaluate run_ensemble.py "${REPORTED[@]}" --baseline "$OUT/untouched" --output_dir "$OUT/report"

# The mean of a model with itself is a copy, so OUT/final holds both the model and its submission.
launch run_expert.py --model_name_or_path "$LAST" --average_with "$LAST" \
  --test_file "$DATA/oodomain_test" --do_predict --output_dir "$OUT/final"
