#!/usr/bin/env bash
# Does a change help? Train with and without its flags for equally long, over three seeds, and give a verdict.
#   recipes/fair_test.sh DATA OUT [NAME] FLAG... [-- [NAME] FLAG...]...
#   recipes/fair_test.sh datasets runs/test R-Drop --idea recipes/ideas/r_drop.py -- decay --layer_decay 0.8
# DATA is the course's datasets/ folder, or holds train/ and test/ with a file for each domain. OUT/summary gets the table.
# MODEL, STEPS, RATE and SEEDS change the test, and EXTRA adds flags to every side. Tests that are given one PLAIN folder
# share the runs without any change. If the script is stopped, start it again. You may then add more changes.
set -euo pipefail
source "$(dirname "$0")/common.sh"

refuse() { echo "error: $1" >&2; exit 2; }
[[ $# -ge 3 ]] || refuse "usage: $0 DATA OUT [NAME] FLAG... [-- [NAME] FLAG...]..."
DATA=$1 OUT=$2
shift 2

# Each change gets a name, and the place of its flags among the WORDS.
WORDS=("$@" --) NAMES=() FIRST=() COUNT=() start=0
for i in "${!WORDS[@]}"; do
  [[ ${WORDS[i]} == -- ]] || continue
  name=
  [[ ${WORDS[start]} == --* ]] || name=${WORDS[start]} start=$((start + 1))
  [[ $start -lt $i && ${WORDS[start]} == --* ]] || refuse "each change needs a flag. Put quotes around a name with spaces."
  flags=" ${WORDS[*]:start:i-start} "
  if [[ $flags =~ \ --(max.steps|num.train.epochs|seed|(test|validation).file|max.(predict|eval).samples|output.dir)[\ =] ]]; then
    refuse "--${BASH_REMATCH[1]} must be the same on all sides. Set STEPS, SEEDS or EXTRA."
  fi
  if [[ -z $name && " $* " != *" -- "* ]]; then name=with; fi
  if [[ -z $name && $flags =~ \ --idea[\ =]([^\ ]*/)?([^\ /]+)\.py\  ]]; then name=${BASH_REMATCH[2]}; fi
  [[ -n $name ]] || name=$(echo "${WORDS[*]:start:i-start}" | sed 's/--//g; s/[ \/]/_/g')
  [[ $name != */* && $name != .* && $name != report* ]] || refuse "'$name' cannot name a change or its folder."
  for other in without untouched ${NAMES[@]+"${NAMES[@]}"}; do
    [[ $name != "$other" ]] || refuse "two rows would be named '$name'. Put another name before the change's flags."
  done
  NAMES+=("$name") FIRST+=("$start") COUNT+=($((i - start))) start=$((i + 1))
done

MODEL=${MODEL:-distilbert/distilbert-base-cased-distilled-squad} PLAIN=${PLAIN:-$OUT}
if [[ -d $DATA/indomain_train ]]; then
  need "$DATA"/{indomain_val,oodomain_val,oodomain_train}
  # Nothing is trained or chosen on any of the three. The table gives the files named val-* a column of their own.
  TRAIN=$DATA/indomain_train SCORED=(--test_file "val=$DATA/oodomain_val" "train=$DATA/oodomain_train" --do_predict
    --validation_file "$DATA/indomain_val" --max_eval_samples 300 --eval_strategy no --do_eval)
else
  need "$DATA"/{train,test}
  TRAIN=$DATA/train SCORED=(--test_file "$DATA/test" --max_answer_length 50 --do_predict)
fi
TRAINED=(--model_name_or_path "$MODEL" --train_file "$TRAIN" "${SCORED[@]}" --do_train --max_steps "${STEPS:-200}"
  --global_batch_size 8 --learning_rate "${RATE:-3e-5}" --warmup_steps 0.1 --empty_window_rate 0.25 --save_steps 100)
read -ra SEED_LIST <<< "${SEEDS:-1 2 3}"

# changed NUMBER SEED FLAG...: train with that change.
changed() {
  launch run_multidataset.py "${TRAINED[@]}" "${WORDS[@]:FIRST[$1]:COUNT[$1]}" --seed "$2" "${@:3}" \
    --output_dir "$OUT/seed_$2/${NAMES[$1]}"
}

# A mistake must show before the long work. The first change is trained first, and the others get a short trial.
for number in "${!NAMES[@]}"; do
  [[ $number -eq 0 || -d $OUT/seed_${SEED_LIST[0]}/${NAMES[number]} ]] || changed "$number" "${SEED_LIST[0]}" --dry_run >/dev/null
done

RUNS=() UNTOUCHED=(--compare "$PLAIN/untouched")
for seed in "${SEED_LIST[@]}"; do
  for number in "${!NAMES[@]}"; do changed "$number" "$seed"; done
  launch run_multidataset.py "${TRAINED[@]}" --seed "$seed" --output_dir "$PLAIN/seed_$seed/without"
  RUNS+=("$PLAIN/seed_$seed/without")
  if [[ $seed == "${SEED_LIST[0]}" ]]; then  # A model that has no answer head yet has no untouched score.
    abstains=$(cat "$PLAIN/seed_$seed/without/run.json" 2>/dev/null | json_value abstains || true)
    SEED='' launch run_expert.py --model_name_or_path "$MODEL" "${SCORED[@]}" --handle_impossible_answer "${abstains:-false}" \
      --output_dir "$PLAIN/untouched" || UNTOUCHED=()
  fi
  for name in "${NAMES[@]}"; do  # Each run's report shows where it errs.
    RUNS+=("$OUT/seed_$seed/$name")
    evaluate run_ensemble.py --experts "$OUT/seed_$seed/$name" --baseline "$PLAIN/seed_$seed/without" \
      ${UNTOUCHED[@]+"${UNTOUCHED[@]}"} --output_dir "$OUT/seed_$seed/report$([[ $name == with ]] || echo "_$name")" >/dev/null
  done
done
evaluate run_ensemble.py --summarize "${RUNS[@]}" --baseline without ${UNTOUCHED[@]+"${UNTOUCHED[@]}"} \
  --overwrite_output_dir --output_dir "$OUT/summary"
