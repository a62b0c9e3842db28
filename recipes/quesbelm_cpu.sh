#!/usr/bin/env bash
# The ready stack, then a reader that learns Natural Questions' habits of answering. For two CPU cores.
#   recipes/quesbelm_cpu.sh DATA OUT
# DATA/nq holds files of pages, named NAME.jsonl.gz. They are not part of this project, and any pages may take the names.
#   to train on: assembled_train, and if you have it joined_pages.simplified
#   to fit the stack: train_pages.simplified, dev_pages.original, and if you have it more_pages.simplified
# If the script is stopped, start it again and it goes on.
set -euo pipefail
source "$(dirname "$0")/common.sh"

[[ $# -eq 2 ]] || { echo "usage: $0 DATA OUT" >&2; exit 2; }
DATA=$1 OUT=$2
[[ -d $DATA/nq || ! -e $DATA/assembled_train.jsonl.gz ]] || DATA=$DATA/..  # nq/ itself was given.
TRAIN=("$DATA/nq/assembled_train.jsonl.gz")
REAL=("$DATA"/nq/{train_pages.simplified,dev_pages.original}.jsonl.gz)
need "${TRAIN[@]}" "${REAL[@]}"
[[ ! -e $DATA/nq/joined_pages.simplified.jsonl.gz ]] || TRAIN+=("$DATA/nq/joined_pages.simplified.jsonl.gz")
[[ ! -e $DATA/nq/more_pages.simplified.jsonl.gz ]] || REAL+=("$DATA/nq/more_pages.simplified.jsonl.gz")

# The ranker stays as it is: the assembled pages have no tables and no order, and would teach it to ignore both.
READY=$OUT/ready
"$ROOT/recipes/quesbelm_ready.sh" "$READY" "${REAL[@]}"

# No checkpoint is chosen on the real pages. They only fit the stack, which is cross-validated there.
TRAINED=(--do_train --do_eval --train_file "${TRAIN[@]}" --validation_file "${REAL[@]}" --eval_strategy no --top_level_only
  --candidates_from "$READY/ranker" --top_k 6 --keep_first_paragraph --num_train_epochs 1 --warmup_steps 0.1 --dropout 0
  --freeze_layers 3 --global_batch_size 8 --save_steps 100 ${READER_PAGES:+--max_train_samples "$READER_PAGES"})

# The stack's tables show on the real pages what the training has added or forgotten: each step has its row.
launch run_expert.py --model_name_or_path "${READER:-${MODEL:-deepset/roberta-base-squad2}}" "${TRAINED[@]}" \
  --learning_rate 2e-5 --seed 1 --output_dir "$OUT/readers/roberta"
evaluate run_quesbelm.py --readers "$READY/readers/untrained" "$OUT/readers/roberta" --compare "$READY/ranker" \
  --method learned --threshold_search calibrated --output_dir "$OUT/stack"
