#!/usr/bin/env bash
# Does the paper's gain come from its experts, or from ending a constant learning rate with steps at a lower one?
#   recipes/robustqa_schedules.sh DATA OUT
# DATA is the course's datasets/ folder. This runs a shortened form of the paper's method under a constant rate and
# under one that falls to zero, each with a control and three seeds. OUT/constant/summary and OUT/linear/summary have
# the means and deviations. If the script is stopped, start it again and it goes on.
set -euo pipefail
source "$(dirname "$0")/common.sh"

[[ $# -eq 2 ]] || { echo "usage: $0 DATA OUT" >&2; exit 2; }
DATA=$1 OUT=$2
MODEL=${MODEL:-sentence-transformers/all-MiniLM-L6-v2}
DOMAINS=(squad newsqa nat_questions)
need "${DOMAINS[@]/#/$DATA/indomain_train/}" "$DATA"/{indomain_val,oodomain_train,oodomain_val}

# Neither out-of-domain folder is trained or chosen on, so both are test files.
SHARED=(--max_seq_length 112 --doc_stride 24 --empty_window_rate 0.08 --freeze_layers 1 --dropout 0
  --global_batch_size 12 --test_file "val=$DATA/oodomain_val" "train=$DATA/oodomain_train"
  --do_train --do_predict)

one_seed() {
  local seed=$1 RUN=$2
  # As in the paper, step 1 keeps the checkpoint that is best on the in-domain questions.
  launch run_multidataset.py --model_name_or_path "$MODEL" --train_file "$DATA/indomain_train" "${SHARED[@]}" \
    --validation_file "$DATA/indomain_val" --max_eval_samples 100 --do_eval --lr_scheduler_type "$schedule" \
    --learning_rate 1.5e-4 --max_steps "${STEPS:-1500}" --seed "$seed" --output_dir "$RUN/step_1"

  # The control has an expert's rate and steps, and all the datasets. Another seed gives these runs other windows.
  FURTHER=(--model_name_or_path "$RUN/step_1" "${SHARED[@]}" --lr_scheduler_type "$schedule" --learning_rate 1.5e-5
    --max_steps "${EXPERT_STEPS:-100}" --seed "1$seed")
  launch run_multidataset.py "${FURTHER[@]}" --train_file "$DATA/indomain_train" --output_dir "$RUN/control"
  for name in "${DOMAINS[@]}"; do
    launch run_expert.py "${FURTHER[@]}" --train_file "$DATA/indomain_train/$name" --output_dir "$RUN/experts/$name"
  done
  evaluate run_ensemble.py --experts "${DOMAINS[@]/#/$RUN/experts/}" --baseline "$RUN/step_1" \
    --compare "$RUN/control" --output_dir "$RUN/report"
}
for schedule in constant linear; do
  over_seeds one_seed "$OUT/$schedule"
done
