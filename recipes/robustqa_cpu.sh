#!/usr/bin/env bash
# The dataset-experts paper, reduced to about an hour on two CPU cores. It neither trains nor chooses on
# out-of-domain data.
#   recipes/robustqa_cpu.sh DATA OUT
# DATA is the course's datasets/ folder. If the script is stopped, start it again and it goes on.
set -euo pipefail
source "$(dirname "$0")/common.sh"

[[ $# -eq 2 ]] || { echo "usage: $0 DATA OUT" >&2; exit 2; }
DATA=$1 OUT=$2
MODEL=${MODEL:-distilbert/distilbert-base-uncased}
DOMAINS=(squad newsqa nat_questions)
need "${DOMAINS[@]/#/$DATA/indomain_train/}" "$DATA/indomain_val" "$DATA/oodomain_val"

# An hour is too short for one pass over the data, so these settings buy questions per second: short windows, few
# of them without an answer, no backward pass through the lowest layers, and no dropout.
SHARED=(--max_seq_length 112 --doc_stride 24 --empty_window_rate 0.08 --freeze_layers 2 --dropout 0
  --global_batch_size 12 --warmup_steps 0.08 --adam_beta2 0.98
  --validation_file "$DATA/indomain_val" --max_eval_samples 100 --test_file "$DATA/oodomain_val"
  --do_train --do_eval --do_predict)

launch run_multidataset.py --model_name_or_path "$MODEL" --train_file "$DATA/indomain_train" "${SHARED[@]}" \
  --learning_rate 1.5e-4 --max_steps 1200 --eval_steps 600 --output_dir "$OUT/multi"

# As in the paper, an expert gets a tenth of the rate and about a twentieth of the steps. Another seed keeps it
# from starting on the very windows that step 1 started on.
for name in "${DOMAINS[@]}"; do
  launch run_expert.py --model_name_or_path "$OUT/multi" --train_file "$DATA/indomain_train/$name" "${SHARED[@]}" \
    --learning_rate 1.5e-5 --max_steps 60 --eval_steps 60 --seed 1 --output_dir "$OUT/experts/$name"
done

evaluate run_ensemble.py --experts "${DOMAINS[@]/#/$OUT/experts/}" --baseline "$OUT/multi" --output_dir "$OUT/ensemble"
