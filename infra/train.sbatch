#!/usr/bin/env bash
# Training under SLURM, with a rank for each GPU:
#
#   sbatch infra/train.sbatch DATASET --out MODEL --recipe awd-lstm
#
# Two minutes before the time limit the ranks get SIGTERM and save a checkpoint. The job then puts
# itself back in the queue, and resumes when it next starts.
#SBATCH --job-name=nextword
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=4
#SBATCH --time=04:00:00
#SBATCH --signal=TERM@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -uo pipefail

srun --kill-on-bad-exit=1 nextword train "$@"
status=$?
if ((status == 143)); then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
