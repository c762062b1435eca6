#!/usr/bin/env bash
# Checks, times and profiles training on one GPU, from a checkout; needs neither Beam nor MLflow.
# Usage: [WIKITEXT=DATASET] benchmarks/gpu.sh PTB_DATASET WORK_DIR [PART...]
# The parts are listed at the end. Without any, all of them run; `wikitext` only if WIKITEXT is set.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
export PYTHONPATH=$root/core:$root/training:$root/pipelines:$root/serving:$root/cli
ptb=$1 work=$2
shift 2
[ $# -gt 0 ] || set -- check speed vocabulary profile recipes medium best sprint mogrifier ${WIKITEXT:+wikitext}

speed() {
  python "$root/benchmarks" train_speed "$ptb" --width 650 --stock "$@"
  python "$root/benchmarks" train_speed "$work/zipf" --zipf --words 50000 \
    --width 2048 --lanes 256 --bptt 64 --steps 120 "$@"
}

vocabulary() {
  python "$root/benchmarks" train_speed "$work/zipf-large" --zipf --words 800000 --adaptive \
    --width 1024 --lanes 256 --bptt 64 --dropout 0.1 --steps 300
}

reproduce() { # DATASET MODEL_NAME RECIPE [OPTION...]
  python "$root/benchmarks" recipe_perplexity "$1" --out "$work/$2" --split test --recipe "${@:3}"
}

for part in "$@"; do
  case $part in
    check) (cd "$root" && python -m pytest -q -n 12 tests/core/neural tests/training/test_{step,train,lightning,ranks_and_resume}.py) ;;
    speed) speed ;;
    vocabulary) vocabulary ;;
    profile) speed --profile ;;
    recipes) for recipe in window elman zaremba-small; do reproduce "$ptb" $recipe $recipe; done ;;
    medium) reproduce "$ptb" medium zaremba-medium ;;
    best) reproduce "$ptb" best averaged-lstm --max-minutes 7.5 ;;
    sprint) reproduce "$ptb" sprint mogrifier --max-minutes 2.5 ;;
    mogrifier) reproduce "$ptb" mogrifier mogrifier --max-minutes 9 --adapt dynamic ;;
    wikitext) reproduce "${WIKITEXT:?give the prepared dataset}" wikitext mogrifier-wikitext --max-minutes 9 ;;
    *) echo "Unknown part: $part" >&2 && exit 2 ;;
  esac
done
