# Sourced by the recipes. They work from any directory, and use the clone's .venv unless another is active.
ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
if [[ -z ${VIRTUAL_ENV:-} && -x $ROOT/.venv/bin/python ]]; then
  PATH=$ROOT/.venv/bin:$PATH
fi

[[ ${SEED:-0} =~ ^(0|[1-9][0-9]{0,6})$ ]] || { echo "error: SEED must be a whole number from 0 to 9999999." >&2; exit 2; }
[[ ! ${EXTRA:-} =~ --seed ]] || echo "warning: --seed in EXTRA gives every stage the same seed. Use SEED=N." >&2

# may_dry_run: called first by a recipe that takes DRY_RUN=1. Its stages then only make a short trial each, and the
# recipe ends with a table of what they would need.
FORECASTS=
may_dry_run() {
  [[ ${DRY_RUN:-0} != 0 ]] || return 0
  FORECASTS=$(mktemp -d)
  export HF_DATASETS_CACHE=$FORECASTS/cache
  trap 'status=$?; [[ $status -ne 0 ]] || forecasts || status=$?; rm -rf "$FORECASTS"; exit $status' EXIT
}
forecasts() { PYTHONPATH=$ROOT python -m utils.training.forecasts.costs "$FORECASTS" "$@"; }
no_dry_run() {
  [[ ${DRY_RUN:-0} == 0 || -n $FORECASTS ]] || { echo "error: only the papers' recipes take DRY_RUN." >&2; exit 2; }
}

# launch SCRIPT FLAGS...: a stage that runs a model. LAUNCH replaces the launcher, and EXTRA adds flags to each stage.
# SEED=N adds 100 * N to the stage's own seed, so stages that had different seeds still have.
launch() {
  echo "== $1 -> ${*: -1}" >&2
  no_dry_run
  [[ -z $FORECASTS ]] || set -- "$@" --dry_run --forecast_dir "$FORECASTS"
  local own=42 previous="" word
  for word in "$@"; do
    [[ $previous != --seed ]] || own=$word
    previous=$word
  done
  [[ -z ${SEED:-} ]] || set -- "$@" --seed $((own + 100 * SEED))
  # shellcheck disable=SC2086  # Both variables hold several words.
  ${LAUNCH:-accelerate launch --quiet} "$ROOT/$1" "${@:2}" ${EXTRA:-}
}

# evaluate SCRIPT FLAGS...: a stage that only reads saved logits.
evaluate() {
  echo "== $1 -> ${*: -1}" >&2
  no_dry_run
  if [[ -n $FORECASTS ]]; then forecasts "${@:2}"; else python "$ROOT/$1" "${@:2}"; fi
}

# need PATH...: stop before any training if some of the data is missing.
need() {
  for path in "$@"; do
    [[ -e $path ]] || { echo "error: $path is missing. The top of $0 says what it needs." >&2; exit 2; }
  done
}

# json_value KEY: that value of the JSON object on standard input.
json_value() { python -c 'import json, sys; print(json.loads(sys.stdin.buffer.read() or "{}").get(sys.argv[1], ""))' "$1"; }

# over_seeds FUNCTION OUT: call FUNCTION SEED FOLDER for each of SEEDS. It must leave a report in FOLDER/report.
# OUT/summary then has the means and deviations, and the verdict on the gain over those reports' baseline.
over_seeds() {
  local seed reports=()
  for seed in ${SEEDS:-1 2 3}; do
    "$1" "$seed" "$2/seed_$seed"
    reports+=("$2/seed_$seed/report")
  done
  evaluate run_ensemble.py --summarize "${reports[@]}" --overwrite_output_dir --output_dir "$2/summary"
}
