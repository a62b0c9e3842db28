#!/usr/bin/env bash
# QuesBELM with the paper's models and settings. It needs GPUs, for days.
#   recipes/quesbelm_paper.sh DATA OUT
# DATA holds simplified-nq-train.jsonl.gz and dev/nq-dev-00.jsonl.gz to -04, from Google. The first dev shard fits
# the weights and thresholds, and the other four are reported on. If the script is stopped, start it again.
set -euo pipefail
source "$(dirname "$0")/common.sh"

[[ $# -eq 2 ]] || { echo "usage: $0 DATA OUT" >&2; exit 2; }
DATA=$1 OUT=$2
TRAIN=$DATA/simplified-nq-train.jsonl.gz TUNE=$DATA/dev/nq-dev-00.jsonl.gz TEST=("$DATA"/dev/nq-dev-0{1..4}.jsonl.gz)
SQUAD2=${SQUAD2:-hf:rajpurkar/squad_v2:train}
need "$TRAIN" "$TUNE" "${TEST[@]}"

hub_id() {
  case $1 in
    bert_base) echo google-bert/bert-base-uncased ;;
    bert_large) echo google-bert/bert-large-uncased-whole-word-masking ;;
    albert) echo albert/albert-xxlarge-v2 ;;
  esac
}
length() { if [[ $1 == albert ]]; then echo 512; else echo 384; fi; }
# The batch sizes are for one process. Micro-batches keep a large model's step in memory without changing its gradient.
SHARED=(--do_train --num_train_epochs 4 --learning_rate 3e-5 --doc_stride 128 --max_query_length 64
  --max_piece_tokens 4096)
SCORED=(--validation_file "$TUNE" --test_file "${TEST[@]}" --do_eval --do_predict)

# on_pages MODEL FLAGS...: train that model's SQuAD 2.0 checkpoint on Natural Questions.
on_pages() {
  launch run_expert.py --model_name_or_path "$OUT/squad2/$1" --max_seq_length "$(length "$1")" "${SHARED[@]}" \
    --train_file "$TRAIN" --per_device_train_batch_size 24 "${@:2}"
}

for name in bert_base bert_large albert; do
  launch run_expert.py --model_name_or_path "${MODEL:-$(hub_id $name)}" --max_seq_length "$(length $name)" \
    "${SHARED[@]}" --train_file "$SQUAD2" --per_device_train_batch_size 32 --output_dir "$OUT/squad2/$name"
done

on_pages bert_base --score_file "$TRAIN" --output_dir "$OUT/uniform"
HARD=(--hard_negatives_from "$OUT/uniform")
on_pages bert_base "${HARD[@]}" --score_file "$TUNE" "${TEST[@]}" --output_dir "$OUT/ranker"

# As in the authors' code, one large reader makes the second cut, and each cut also drops low scores.
READER=("${HARD[@]}" --bootstrap "${SCORED[@]}")
TOP_4=(--candidates_from "$OUT/readers/bert_large_1" --top_k 4 --min_candidate_score 0.35)
on_pages bert_large "${READER[@]}" --candidates_from "$OUT/ranker" --top_k 10 --min_candidate_score 0.2 \
  --seed 1 --output_dir "$OUT/readers/bert_large_1"
on_pages bert_large "${READER[@]}" "${TOP_4[@]}" --seed 2 --output_dir "$OUT/readers/bert_large_2"
on_pages albert "${READER[@]}" "${TOP_4[@]}" --seed 3 --output_dir "$OUT/readers/albert_1"
on_pages albert "${READER[@]}" "${TOP_4[@]}" --seed 4 --output_dir "$OUT/readers/albert_2"

# The paper's single-model rows: windows of 512 tokens slide over the whole page.
for name in bert_base bert_large albert; do
  on_pages $name "${SCORED[@]}" --page_input whole --max_seq_length 512 --doc_stride 368 --output_dir "$OUT/whole/$name"
done

STACKED=(--readers "$OUT"/readers/{bert_large_1,bert_large_2,albert_1,albert_2}
  --compare "$OUT"/whole/{bert_base,bert_large,albert})
evaluate run_quesbelm.py "${STACKED[@]}" --weights 0.2 0.2 0.3 0.3 --threshold_search golden \
  --output_dir "$OUT/paper_weights"
evaluate run_quesbelm.py "${STACKED[@]}" --output_dir "$OUT/stack"
evaluate run_quesbelm.py "${STACKED[@]}" --method learned --threshold_search calibrated --output_dir "$OUT/learned"
