# Sourced by the recipes. They work from any directory, and use the clone's .venv unless another is active.
ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
if [[ -z ${VIRTUAL_ENV:-} && -x $ROOT/.venv/bin/python ]]; then
  PATH=$ROOT/.venv/bin:$PATH
fi

# launch SCRIPT FLAGS...: a stage that runs a model. LAUNCH replaces the launcher, and EXTRA adds flags to each stage.
launch() {
  echo "== $1 -> ${*: -1}" >&2
  # shellcheck disable=SC2086  # Both variables hold several words.
  ${LAUNCH:-accelerate launch --quiet} "$ROOT/$1" "${@:2}" ${EXTRA:-}
}

# evaluate SCRIPT FLAGS...: a stage that only reads saved logits.
evaluate() {
  echo "== $1 -> ${*: -1}" >&2
  python "$ROOT/$1" "${@:2}"
}

# need PATH...: stop before any training if some of the data is missing.
need() {
  for path in "$@"; do
    [[ -e $path ]] || { echo "error: $path is missing. The top of $0 says what it needs." >&2; exit 2; }
  done
}
