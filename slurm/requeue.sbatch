#!/bin/bash
# For a job longer than the time limit. It stops when warned, goes back in the queue, and resumes:
#     sbatch -n 64 -t 4:00:00 slurm/requeue.sbatch jobs/wordcount.py IN OUT
#SBATCH --job-name=mapducer
#SBATCH --requeue
#SBATCH --no-kill
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@120
exec python -m mapducer launch --launcher srun --requeues "${MAPDUCER_MAX_REQUEUES:-10}" -- "$@"
