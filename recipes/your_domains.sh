#!/usr/bin/env bash
# From a folder of labelled files, one for each domain, to one small model in OUT/final.
#   recipes/your_domains.sh DOMAINS OUT
# DOMAINS holds the files, or else folders of them: train/, and if you have them tune/ (or validation/) and test/.
# OUT/report sets the model against the untouched checkpoint. If the script is stopped, start it again and it goes on.
set -euo pipefail
source "$(dirname "$0")/common.sh"

[[ $# -eq 2 && ${STEPS:-1} =~ ^[1-9][0-9]*$ ]] || { echo "usage: [STEPS=NUMBER] $0 DOMAINS OUT" >&2; exit 2; }
DOMAINS=$1 OUT=$2
MODEL=${MODEL:-deepset/tinyroberta-squad2}
need "$DOMAINS"
if [[ -d $DOMAINS/train ]]; then DATA=(--train_file "$DOMAINS/train"); else DATA=(--train_file "$DOMAINS"); fi
TUNE=$DOMAINS/tune
[[ -d $TUNE ]] || TUNE=$DOMAINS/validation
if [[ -d $TUNE ]]; then DATA+=(--validation_file "$TUNE"); else DATA+=(--validation_split 0.15); fi
DATA+=(--max_answer_length 50 --do_eval)
# Without test files, the report rests on the validation questions, so no checkpoint is chosen on them.
if [[ -d $DOMAINS/test ]]; then
  DATA+=(--test_file "$DOMAINS/test" --do_predict) CHOOSING=(--eval_steps 0.5 --metric_for_best_model macro_f1)
else
  CHOOSING=(--eval_strategy no --save_steps 100)
fi
# Many files give only the first place where an answer stands, which need not be the place that answers the question.
TRAINED=(--model_name_or_path "$MODEL" "${DATA[@]}" --do_train --global_batch_size 8 --learning_rate 4e-5
  --warmup_steps 0.1 --freeze_layers 0 --dropout 0 --empty_window_rate 0.5 --sampling temperature --every_occurrence
  "${CHOOSING[@]}")

# A dry run counts the windows. Three epochs are enough, and 1,200 steps fit into an hour.
if [[ -z ${STEPS:-} ]]; then
  WINDOWS=$(launch run_multidataset.py "${TRAINED[@]}" --dry_run --json --output_dir "$OUT/final" | json_value epoch_windows)
  THREE_EPOCHS=$((3 * WINDOWS / 8 + 2))
  STEPS=$((THREE_EPOCHS < 1200 ? THREE_EPOCHS : 1200))
fi

launch run_multidataset.py "${TRAINED[@]}" --max_steps "$STEPS" --output_dir "$OUT/final"
launch run_expert.py --model_name_or_path "$MODEL" "${DATA[@]}" --output_dir "$OUT/untouched"
evaluate run_ensemble.py --experts "$OUT/final" --baseline "$OUT/untouched" --output_dir "$OUT/report"
