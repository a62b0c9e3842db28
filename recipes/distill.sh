#!/usr/bin/env bash
# Few labels and many questions: tune a larger teacher on the labels, and distil it into a small model, OUT/final.
#   recipes/distill.sh DOMAINS OUT
# DOMAINS holds folders with a file for each domain: train/ and test/ with answers, and unlabelled/ without.
# OUT/report sets the student against the same model tuned on the labels alone. Start a stopped script again.
set -euo pipefail
source "$(dirname "$0")/common.sh"

[[ $# -eq 2 ]] || { echo "usage: $0 DOMAINS OUT" >&2; exit 2; }
DOMAINS=$1 OUT=$2
TEACHER=${TEACHER:-${MODEL:-deepset/roberta-base-squad2}}
MODEL=${MODEL:-deepset/tinyroberta-squad2}
need "$DOMAINS"/{train,unlabelled,test}

SCORED=(--test_file "$DOMAINS/test" --max_answer_length 50 --do_predict)
TRAINED=("${SCORED[@]}" --do_train --global_batch_size 8 --warmup_steps 0.1 --freeze_layers 0 --dropout 0
  --empty_window_rate 0.5 --save_steps 100)
LABELS=(--train_file "$DOMAINS/train" "${TRAINED[@]}" --num_train_epochs 2)

launch run_multidataset.py --model_name_or_path "$TEACHER" "${LABELS[@]}" --learning_rate 3e-5 --output_dir "$OUT/teacher"
launch run_distill.py --teacher "$OUT/teacher" --model_name_or_path "$MODEL" "${TRAINED[@]}" \
  --train_file "$DOMAINS/train" "unlabelled=$DOMAINS/unlabelled" --learning_rate 4e-5 --max_steps "${STEPS:-600}" \
  --output_dir "$OUT/final"
launch run_multidataset.py --model_name_or_path "$MODEL" "${LABELS[@]}" --learning_rate 4e-5 --output_dir "$OUT/labels_only"
# Like the trained models, the untouched one always answers. Left to abstain, it would be an easier baseline.
launch run_expert.py --model_name_or_path "$MODEL" "${SCORED[@]}" --handle_impossible_answer false \
  --output_dir "$OUT/untouched"
evaluate run_ensemble.py --experts "$OUT/final" --baseline "$OUT/labels_only" --compare "$OUT"/{untouched,teacher} \
  --output_dir "$OUT/report"
