#!/usr/bin/env bash
# The fair test where ideas have room to help: a small reader, and 100 labels from each domain.
#   recipes/few_labels.sh DOMAINS OUT [[NAME] FLAG... [-- [NAME] FLAG...]...]
# DOMAINS holds train/, tune/ and test/, with a file for each domain. Without any change, it tests those in recipes/ideas/.
# The plain side first gets its best length and rate on tune/, unless you set STEPS and RATE. LABELS changes the 100.
set -euo pipefail
source "$(dirname "$0")/common.sh"

[[ $# -ge 2 ]] || { echo "usage: $0 DOMAINS OUT [[NAME] FLAG... [-- [NAME] FLAG...]...]" >&2; exit 2; }
DOMAINS=$1 OUT=$2 IDEAS=$ROOT/recipes/ideas
shift 2
need "$DOMAINS"/{train,tune,test}
export MODEL=${MODEL:-deepset/tinyroberta-squad2} EXTRA="--max_train_samples ${LABELS:-100} --freeze_layers 0 ${EXTRA:-}"
[[ $# -gt 0 ]] || set -- "mixture head" --idea "$IDEAS/mixture_head.py" -- "word dropout" --idea "$IDEAS/word_dropout.py" \
  -- "masked LM" --idea "$IDEAS/masked_lm.py" --unlabelled_file "$DOMAINS/train" -- R-Drop --idea "$IDEAS/r_drop.py" \
  -- "group DRO" --idea "$IDEAS/group_dro.py" -- Reptile --idea "$IDEAS/reptile.py" -- adversarial --loss adversarial

# tuned STEPS RATE: train the plain side so, with fair_test.sh's other flags, and keep the pair if it is the best so far.
BEST=-1
tuned() {
  local out=$OUT/tune/$1_$2 f1
  launch run_multidataset.py --model_name_or_path "$MODEL" --train_file "$DOMAINS/train" --validation_file "$DOMAINS/tune" \
    --max_answer_length 50 --do_train --do_eval --eval_strategy no --max_steps "$1" --global_batch_size 8 \
    --learning_rate "$2" --warmup_steps 0.1 --empty_window_rate 0.25 --save_steps 100 --seed 1 --output_dir "$out"
  f1=$(cat "$out/eval_results.json" 2>/dev/null | json_value eval_f1 || true)
  if awk "BEGIN { exit !(${f1:-0} > $BEST) }"; then BEST=${f1:-0} BEST_STEPS=$1 BEST_RATE=$2; fi
}
if [[ -z ${STEPS:-} || -z ${RATE:-} ]]; then
  for rate in ${RATE:-3e-5 1.5e-5 6e-5}; do tuned "${STEPS:-120}" "$rate"; done
  for steps in ${STEPS:-60 240}; do tuned "$steps" "$BEST_RATE"; done
  STEPS=$BEST_STEPS RATE=$BEST_RATE
  echo "The plain side is best with STEPS=$STEPS RATE=$RATE." >&2
fi
STEPS=$STEPS RATE=$RATE "$ROOT/recipes/fair_test.sh" "$DOMAINS" "$OUT" "$@"
