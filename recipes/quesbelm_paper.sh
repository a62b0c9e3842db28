#!/usr/bin/env bash
# QuesBELM, with every step of the paper's method.
#   recipes/quesbelm_paper.sh DATA OUT [full|small]
# `full` has the paper's models and settings, and keeps a GPU busy for days. `small` has base-size models and a share of
# the pages, and is planned for one sitting. DRY_RUN=1 only forecasts each stage's time, memory and disk.
# DATA holds simplified-nq-train.jsonl.gz and dev/nq-dev-00.jsonl.gz to -04, from Google. The first dev shard fits
# the weights and thresholds, and the other four are reported on. If the script is stopped, start it again.
set -euo pipefail
source "$(dirname "$0")/common.sh"

usage() { echo "usage: $0 DATA OUT [full|small]" >&2; exit 2; }
[[ $# -eq 2 || $# -eq 3 ]] || usage
DATA=$1 OUT=$2
TRAIN=$DATA/simplified-nq-train.jsonl.gz TUNE=$DATA/dev/nq-dev-00.jsonl.gz TEST=("$DATA"/dev/nq-dev-0{1..4}.jsonl.gz)
SQUAD2=${SQUAD2:-hf:rajpurkar/squad_v2:train}

# BERT names the model of the first two readers, and BASELINES the models that also read whole pages.
case ${3:-full} in
  full)
    BERT=bert_large ALBERT=albert/albert-xxlarge-v2 BASELINES=(bert_base bert_large albert)
    SQUAD2_SHARE=(--num_train_epochs 4) PAGE_SHARE=(--num_train_epochs 4) RANKED=
    ;;
  small)
    BERT=bert_base ALBERT=albert/albert-base-v2 BASELINES=(bert_base)
    SQUAD2_SHARE=(--num_train_epochs 1 --max_train_samples 60000)
    PAGE_SHARE=(--num_train_epochs 2 --max_train_samples 10000 --max_score_samples 10000 --max_eval_samples 500
      --max_predict_samples 250 --eval_strategy no)
    RANKED=500  # Pages of each dev shard. A smaller draw is always a part of a larger one.
    ;;
  *) usage ;;
esac
need "$TRAIN" "$TUNE" "${TEST[@]}"
may_dry_run

hub_id() {
  case $1 in
    bert_base) echo google-bert/bert-base-uncased ;;
    bert_large) echo google-bert/bert-large-uncased-whole-word-masking ;;
    albert) echo "$ALBERT" ;;
  esac
}
length() { if [[ $1 == albert ]]; then echo 512; else echo 384; fi; }
# Micro-batches keep a large model's step in memory without changing its gradient.
SHARED=(--do_train --learning_rate 3e-5 --doc_stride 128 --max_query_length 64 --max_piece_tokens 4096)
SCORED=(--validation_file "$TUNE" --test_file "${TEST[@]}" --do_eval --do_predict)

# on_pages MODEL FLAGS...: train that model's SQuAD 2.0 checkpoint on Natural Questions.
on_pages() {
  launch run_expert.py --model_name_or_path "$OUT/squad2/$1" --max_seq_length "$(length "$1")" "${SHARED[@]}" \
    "${PAGE_SHARE[@]}" --train_file "$TRAIN" --global_batch_size 24 "${@:2}"
}

for name in $(printf '%s\n' bert_base $BERT albert | uniq); do
  launch run_expert.py --model_name_or_path "${MODEL:-$(hub_id "$name")}" --max_seq_length "$(length "$name")" \
    "${SHARED[@]}" "${SQUAD2_SHARE[@]}" --train_file "$SQUAD2" --global_batch_size 32 \
    --output_dir "$OUT/squad2/$name"
done

on_pages bert_base --score_file "$TRAIN" --output_dir "$OUT/uniform"
HARD=(--hard_negatives_from "$OUT/uniform")
on_pages bert_base "${HARD[@]}" --score_file "$TUNE" "${TEST[@]}" ${RANKED:+--max_score_samples "$RANKED"} \
  --output_dir "$OUT/ranker"

# As in the authors' code, the first reader makes the second cut, and each cut also drops low scores.
READER=("${HARD[@]}" --bootstrap "${SCORED[@]}")
TOP_4=(--candidates_from "$OUT/readers/${BERT}_1" --top_k 4 --min_candidate_score 0.35)
on_pages $BERT "${READER[@]}" --candidates_from "$OUT/ranker" --top_k 10 --min_candidate_score 0.2 \
  --seed 1 --output_dir "$OUT/readers/${BERT}_1"
on_pages $BERT "${READER[@]}" "${TOP_4[@]}" --seed 2 --output_dir "$OUT/readers/${BERT}_2"
on_pages albert "${READER[@]}" "${TOP_4[@]}" --seed 3 --output_dir "$OUT/readers/albert_1"
on_pages albert "${READER[@]}" "${TOP_4[@]}" --seed 4 --output_dir "$OUT/readers/albert_2"

# The paper's single-model rows: windows of 512 tokens slide over the whole page.
for name in "${BASELINES[@]}"; do
  on_pages "$name" "${SCORED[@]}" --page_input whole --max_seq_length 512 --doc_stride 368 --output_dir "$OUT/whole/$name"
done

STACKED=(--readers "$OUT"/readers/{"$BERT"_1,"$BERT"_2,albert_1,albert_2} --compare "${BASELINES[@]/#/$OUT/whole/}")
evaluate run_quesbelm.py "${STACKED[@]}" --weights 0.2 0.2 0.3 0.3 --threshold_search golden \
  --output_dir "$OUT/paper_weights"
evaluate run_quesbelm.py "${STACKED[@]}" --output_dir "$OUT/stack"
evaluate run_quesbelm.py "${STACKED[@]}" --method learned --threshold_search calibrated --output_dir "$OUT/learned"
