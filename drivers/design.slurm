#!/bin/bash
# Runs `oed design` with the arguments given, from an environment that has `oed` on its PATH:
#   sbatch --ntasks 64 drivers/design.slurm subsurface --samples 4096 --out results/large
# A job that is preempted, or nears its time limit, is queued again and goes on from its checkpoint.
#SBATCH --job-name=oed-design
#SBATCH --ntasks=8
#SBATCH --time=01:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@120
set -euo pipefail

if [[ " $* " != *" --out"[\ =]* ]]; then
    echo "error: give a problem and --out DIR, or the job keeps no results and no checkpoint" >&2
    exit 2
fi
# The results that a restart finds are the job's own, from a run that was stopped while writing.
if ((${SLURM_RESTART_COUNT:-0} > 0)); then
    set -- "$@" --force
fi
export OMP_NUM_THREADS=${SLURM_CPUS_PER_TASK:-1}

# Slurm requeues a preempted job by itself, but not one that runs out of time.
trap 'scontrol requeue "$SLURM_JOB_ID"' USR1
# In the background, since bash runs no trap while it waits for a command in the foreground.
srun --mpi="${SLURM_MPI_TYPE:-pmi2}" --kill-on-bad-exit oed design "$@" &
wait $!
