#!/usr/bin/env bash
# A QuesBELM stack from Hub models as they are, with no training. It is written to OUT/stack.
#   recipes/quesbelm_ready.sh OUT [PAGES...]
# PAGES are labelled Natural Questions pages, on which the meta-learner is fitted and cross-validated. Without any,
# it takes the numbers in ready_stack.json, which hold only for the default RANKER and READER.
set -euo pipefail
source "$(dirname "$0")/common.sh"

[[ $# -ge 1 ]] || { echo "usage: $0 OUT [PAGES...]" >&2; exit 2; }
OUT=$1
if [[ $# -gt 1 ]]; then
  need "${@:2}"
  PAGES=(--validation_file "${@:2}") STACKING=(--method learned --threshold_search calibrated)
else
  PAGES=(--test_file "$ROOT/recipes/sample/pages/test.jsonl") STACKING=(--numbers "$ROOT/recipes/ready_stack.json")
fi

launch run_expert.py --model_name_or_path "${RANKER:-${MODEL:-cross-encoder/ms-marco-MiniLM-L6-v2}}" "${PAGES[@]}" \
  --top_level_only --output_dir "$OUT/ranker"
launch run_expert.py --model_name_or_path "${READER:-${MODEL:-deepset/roberta-base-squad2}}" "${PAGES[@]}" \
  --top_level_only --candidates_from "$OUT/ranker" --top_k 6 --keep_first_paragraph --output_dir "$OUT/readers/untrained"
evaluate run_quesbelm.py --readers "$OUT/readers/untrained" --compare "$OUT/ranker" "${STACKING[@]}" \
  --output_dir "$OUT/stack"
