#!/usr/bin/env bash
# Checks, times and profiles training on one GPU, from a checkout; needs neither Beam nor MLflow.
# Usage: benchmarks/gpu.sh PTB_DATASET WORK_DIR [check] [speed] [vocabulary] [profile] [recipes] [best]
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
export PYTHONPATH=$root/core:$root/training:$root/pipelines:$root/serving:$root/cli
ptb=$1 work=$2
shift 2
[ $# -gt 0 ] || set -- check speed vocabulary profile recipes best

speed() {
  python "$root/benchmarks" train_speed "$ptb" --width 650 --stock "$@"
  [ -d "$work/zipf" ] || set -- --zipf 50001 "$@"
  python "$root/benchmarks" train_speed "$work/zipf" --width 2048 --lanes 256 --bptt 64 --steps 120 "$@"
}

vocabulary() {
  [ -d "$work/zipf-large" ] || set -- --zipf 800000
  python "$root/benchmarks" train_speed "$work/zipf-large" --adaptive 800000 \
    --width 1024 --lanes 256 --bptt 64 --dropout 0.1 --steps 300 "$@"
}

reproduce() {
  python "$root/benchmarks" recipe_perplexity "$ptb" --out "$work/$1" --split test --recipe "$@"
}

for part in "$@"; do
  case $part in
    check) (cd "$root" && python -m pytest -q -n 12 tests/core/neural tests/training/test_{step,train,lightning,ranks_and_resume}.py) ;;
    speed) speed ;;
    vocabulary) vocabulary ;;
    profile) speed --profile ;;
    recipes) for recipe in window elman zaremba-small; do reproduce $recipe; done ;;
    best) reproduce averaged-lstm --max-minutes 7.5 ;;
    *) echo "Unknown part: $part" >&2 && exit 2 ;;
  esac
done
