#!/usr/bin/env bash
# The dataset-experts paper with its own settings: both tables, the ablation and the leaderboard file. For a GPU.
#   recipes/robustqa_paper.sh DATA OUT [distilbert|albert-base|albert-large]...
# DATA is the course's datasets/ folder, or `hub` for MRQA from the Hugging Face Hub. With no encoder named, all
# three run. If the script is stopped, start it again and it goes on.
# The learning rate is constant, as in the course's code. SCHEDULE=linear lowers it to zero, as Trainer does.
# DRY_RUN=1 only forecasts each stage's time, memory and disk.
set -euo pipefail
source "$(dirname "$0")/common.sh"

usage() { echo "usage: $0 DATA|hub OUT [distilbert|albert-base|albert-large]..." >&2; exit 2; }
[[ $# -ge 2 ]] || usage
DATA=$1 OUT=$2
shift 2
[[ $# -gt 0 ]] || set -- distilbert albert-base albert-large
DOMAINS=(squad newsqa nat_questions)

# settings ENCODER: its model; the batch, rate and epochs of step 1; the batch, rate and steps of step 2.
settings() {
  case $1 in
    distilbert) echo distilbert/distilbert-base-uncased 16 3e-5 3 16 3e-6 2000 ;;
    albert-base) echo albert/albert-base-v2 16 3e-5 3 16 3e-6 2000 ;;
    albert-large) echo albert/albert-large-v2 6 1e-5 1 8 1e-6 6000 ;;
    *) usage ;;
  esac
}
for encoder in "$@"; do settings "$encoder" > /dev/null; done
may_dry_run

if [[ $DATA == hub ]]; then
  # The course's own draw of questions is not on the Hub: this trains on another 50,000 of each dataset, and tests
  # on the whole out-of-domain dev sets, which the Hub calls `test`. There are no hidden labels, so no leaderboard.
  MRQA=hf:${MRQA_ID:-mrqa-workshop/mrqa}
  IN_DOMAIN=(SQuAD NewsQA NaturalQuestionsShort)
  for i in 0 1 2; do
    TRAIN[i]=${DOMAINS[i]}=$MRQA:train:${IN_DOMAIN[i]}
    VALIDATION[i]=${DOMAINS[i]}=$MRQA:validation:${IN_DOMAIN[i]}
  done
  TEST=("duorc=$MRQA:test:DuoRC.ParaphraseRC" "race=$MRQA:test:RACE" "relation_extraction=$MRQA:test:RelationExtraction")
else
  TRAIN=("${DOMAINS[@]/#/$DATA/indomain_train/}")
  VALIDATION=("${DOMAINS[@]/#/$DATA/indomain_val/}")
  need "${TRAIN[@]}" "${VALIDATION[@]}" "$DATA/oodomain_val" "$DATA/oodomain_test"
  TEST=("$DATA/oodomain_val" "leaderboard=$DATA/oodomain_test")
fi
SHARED=(--max_seq_length 384 --doc_stride 128 --max_answer_length 30 --max_train_samples 50000 --do_train --do_eval
  --lr_scheduler_type "${SCHEDULE:-constant}")

for encoder in "$@"; do
  read -r model batch1 rate1 epochs batch2 rate2 steps <<< "$(settings "$encoder")"
  model=${MODEL:-$model} out=$OUT/$encoder
  STEP1=(--global_batch_size "$batch1" --learning_rate "$rate1" --num_train_epochs "$epochs")
  STEP2=(--global_batch_size "$batch2" --learning_rate "$rate2" --max_steps "$steps")
  SCORED=("${SHARED[@]}" --validation_file "${VALIDATION[@]}" --test_file "${TEST[@]}" --do_predict)

  launch run_multidataset.py --model_name_or_path "$model" --train_file "${TRAIN[@]}" \
    "${SCORED[@]}" "${STEP1[@]}" --output_dir "$out/multi"
  for i in 0 1 2; do
    launch run_expert.py --model_name_or_path "$out/multi" --train_file "${TRAIN[i]}" \
      "${SCORED[@]}" "${STEP2[@]}" --output_dir "$out/experts/${DOMAINS[i]}"
  done
  # The control is not in the paper. It has an expert's rate and steps, and all the datasets.
  launch run_multidataset.py --model_name_or_path "$out/multi" --train_file "${TRAIN[@]}" \
    "${SCORED[@]}" "${STEP2[@]}" --output_dir "$out/control"
  # The test table is the paper's first. The validation table holds its second: each expert on its own dataset.
  evaluate run_ensemble.py --experts "${DOMAINS[@]/#/$out/experts/}" --baseline "$out/multi" \
    --compare "$out/control" --output_dir "$out/ensemble"
  [[ $DATA == hub || -n $FORECASTS ]] || echo "Leaderboard file: $out/ensemble/predict/submission.csv"

  # The ablation: a NewsQA expert without step 1. Starting from the pretrained model, it takes step 1's settings.
  if [[ $encoder == distilbert ]]; then
    launch run_expert.py --model_name_or_path "$model" --train_file "${TRAIN[1]}" --validation_file "${VALIDATION[1]}" \
      "${SHARED[@]}" "${STEP1[@]}" --output_dir "$out/newsqa_without_step_1"
  fi
done
