#!/usr/bin/env bash
# Do experts beat the multi-dataset model when that is simply trained on for as many steps?
#   recipes/experts_study.sh DOMAINS OUT [NAME...]
# DOMAINS holds train/, tune/ and test/, with a file NAME.* in each for every domain. The domains NAME... are trained on,
# and the other test files are unseen. The seeds share step 1. OUT/summary has the mean and deviation over them.
# With LORA_RANK set, each seed also trains adapter experts, and OUT/seed_N/routed_adapters routes among them.
# STEPS, EXPERT_STEPS, SEEDS and TEST_QUESTIONS change its sizes. If the script is stopped, start it again and it goes on.
set -euo pipefail
source "$(dirname "$0")/common.sh"

[[ $# -ge 2 && $# -ne 3 ]] || { echo "usage: $0 DOMAINS OUT [NAME NAME...]" >&2; exit 2; }
DOMAINS=$1 OUT=$2
shift 2
[[ $# -gt 0 ]] || set -- policies sleep reviews
MODEL=${MODEL:-deepset/tinyroberta-squad2}
EXPERT_STEPS=${EXPERT_STEPS:-50}
NAMES=("$@") TRAIN=() TUNE=()
for name in "$@"; do TRAIN+=("$DOMAINS/train/$name".*) TUNE+=("$DOMAINS/tune/$name".*); done
need "${TRAIN[@]}" "${TUNE[@]}" "$DOMAINS/test"

SCORED=(--validation_file "${TUNE[@]}" --max_eval_samples 100 --test_file "$DOMAINS/test"
  --max_predict_samples "${TEST_QUESTIONS:-200}" --max_answer_length 50 --do_eval --do_predict)
TRAINED=("${SCORED[@]}" --do_train --global_batch_size 8 --warmup_steps 0.1 --freeze_layers 0 --dropout 0
  --empty_window_rate 0.5 --eval_strategy no --save_steps 100)

launch run_expert.py --model_name_or_path "$MODEL" "${SCORED[@]}" --output_dir "$OUT/untouched"
launch run_multidataset.py --model_name_or_path "$MODEL" --train_file "${TRAIN[@]}" "${TRAINED[@]}" \
  --learning_rate 4e-5 --max_steps "${STEPS:-240}" --output_dir "$OUT/step_1"

one_seed() {
  local seed=$1 RUN=$2 EXPERTS=()
  set -- "${NAMES[@]}"
  FURTHER=(--model_name_or_path "$OUT/step_1" "${TRAINED[@]}" --learning_rate 1.5e-5 --seed "$seed")
  for name in "$@"; do
    EXPERTS+=("$RUN/experts/$name")
    launch run_expert.py "${FURTHER[@]}" --train_file "$DOMAINS/train/$name".* --max_steps "$EXPERT_STEPS" \
      --output_dir "$RUN/experts/$name"
  done
  # The control takes the experts' steps together, at their rate, on all of their data.
  launch run_multidataset.py "${FURTHER[@]}" --train_file "${TRAIN[@]}" --max_steps $(($# * EXPERT_STEPS)) \
    --output_dir "$RUN/control"
  launch run_expert.py --model_name_or_path "${EXPERTS[0]}" --average_with "${EXPERTS[@]:1}" "${SCORED[@]}" \
    --output_dir "$RUN/average"
  evaluate run_ensemble.py --experts "${EXPERTS[@]}" --compare_methods --baseline "$RUN/control" \
    --compare "$OUT"/{untouched,step_1} "$RUN/average" --output_dir "$RUN/report"

  [[ -n ${LORA_RANK:-} ]] || return 0
  ADAPTERS=()
  for name in "$@"; do
    ADAPTERS+=("$RUN/adapters/$name")
    launch run_expert.py "${FURTHER[@]}" --train_file "$DOMAINS/train/$name".* --max_steps "$EXPERT_STEPS" \
      --lora_rank "$LORA_RANK" --learning_rate 2e-4 --output_dir "$RUN/adapters/$name"
  done
  evaluate run_ensemble.py --experts "${ADAPTERS[@]}" --method route --baseline "$OUT/step_1" \
    --output_dir "$RUN/routed_adapters"
}
over_seeds one_seed "$OUT"
