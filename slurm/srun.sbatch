#!/bin/bash
# One rank for each task, started by srun:
#     sbatch -n 64 slurm/srun.sbatch jobs/wordcount.py IN OUT
#SBATCH --job-name=mapducer
exec python -m mapducer launch --launcher srun --restarts 0 -- "$@"
