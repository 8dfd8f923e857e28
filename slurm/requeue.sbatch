#!/bin/bash
# For a job longer than the time limit. It stops when warned, goes back in the queue, and resumes:
#     sbatch -n 64 -t 4:00:00 slurm/requeue.sbatch jobs/wordcount.py IN OUT --checkpoint CHECKPOINTS
# The script must set `checkpoint`, or each run starts again from nothing.
#SBATCH --job-name=mapducer
#SBATCH --ntasks=2
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@120
set -uo pipefail

most_requeues=${MAPDUCER_MAX_REQUEUES:-10}

# The warning comes to this shell alone, which passes it on. So it is noticed whatever the ranks are doing.
warned=
step=
trap 'warned=1; [[ -n $step ]] && kill -USR1 "$step"' USR1

mpi=${SLURM_MPI_TYPE:-$(python -m mapducer doctor --srun-mpi)} || exit
srun --mpi="$mpi" --kill-on-bad-exit=1 python "$@" &
step=$!
wait "$step"
status=$?
if [[ -n $warned ]]; then
    wait "$step" # the signal cut the first wait short
    status=$?
fi

if [[ -n $warned && $status -ne 0 ]]; then
    if ((${SLURM_RESTART_COUNT:-0} < most_requeues)); then
        echo "mapducer: near the time limit, so requeueing job $SLURM_JOB_ID" >&2
        scontrol requeue "$SLURM_JOB_ID"
    else
        echo "mapducer: not finished after $most_requeues requeues; submit it again to go on" >&2
    fi
fi
exit "$status"
