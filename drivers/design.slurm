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

out= previous=
for argument; do
    [[ $previous == --out ]] && out=$argument
    [[ $argument == --out=* ]] && out=${argument#--out=}
    previous=$argument
done
if [[ -z $out ]]; then
    echo "error: give a problem and --out DIR, or the job keeps no results and no checkpoint" >&2
    exit 2
fi
restarts=${SLURM_RESTART_COUNT:-0}
# Some releases of srun do not inherit --cpus-per-task, and would put all threads on one core.
export OMP_NUM_THREADS=${SLURM_CPUS_PER_TASK:-1} SRUN_CPUS_PER_TASK=${SLURM_CPUS_PER_TASK:-1}

# A job can be queued again just as it finishes. `oed design` makes this file as its last step.
export OED_DONE_FILE=$out/.done-${SLURM_JOB_ID:-}
if ((restarts > 0)) && [[ -e $OED_DONE_FILE ]]; then
    echo "The results are in $out: the job finished before this restart."
    rm -- "$OED_DONE_FILE"
    exit 0
fi

# The environment's own MPICH speaks PMI-2, whichever interface the site has chosen for its MPI.
mpi=${SLURM_MPI_TYPE:-pmi2}
[[ -x $(dirname "$(command -v oed)")/mpiexec.hydra ]] && mpi=pmi2

# A checkpoint gains files as work is finished, and that of a surrogate's training grows.
saved_work() { find "$out"/*checkpoint -name 'part-*' -printf '%p %s\n' 2>/dev/null | sort || true; }

# Slurm requeues a preempted job by itself, but not one that runs out of time.
near_time_limit() {
    # The first run may have spent its time on compiling forms, which the next need not.
    if ((restarts > 0)) && [[ $(saved_work) == "$saved_before" ]]; then
        echo "error: this run saved no work, so it is not queued again: give a longer --time" >&2
    elif ((restarts >= ${OED_MAX_RESTARTS:-50})); then
        echo "error: after $restarts restarts, the job is not queued again: submit it to go on" >&2
    elif scontrol requeue "$SLURM_JOB_ID"; then
        exit 0
    fi
}
saved_before=$(saved_work)
trap near_time_limit USR1

design() {
    # MPICH names its shared memory after the job and the step, and cannot start on what a killed
    # run has left under that name. Empty steps give each run a step number of its own.
    for ((step = 0; step < restarts; step++)); do
        srun --nodes=1 --ntasks=1 --mpi=none true
    done
    exec srun --mpi="$mpi" --kill-on-bad-exit oed design "$@"
}
# In the background, since bash runs no trap while it waits for a command in the foreground.
design "$@" &
# The signal ends the first wait. A job that was not queued again may still finish in time.
wait $! || wait $!
rm -f -- "$OED_DONE_FILE"
