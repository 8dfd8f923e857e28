#!/bin/bash
# One rank for each task, started by the MPI library's own launcher:
#     sbatch -n 64 slurm/mpirun.sbatch jobs/wordcount.py IN OUT
#SBATCH --job-name=mapducer
exec python -m mapducer launch --launcher mpirun --restarts 0 -- "$@"
