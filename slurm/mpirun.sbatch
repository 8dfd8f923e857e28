#!/bin/bash
# One rank for each task, started by the MPI library's own launcher:
#     sbatch -n 64 slurm/mpirun.sbatch jobs/wordcount.py IN OUT
#SBATCH --job-name=mapducer
#SBATCH --ntasks=2
set -euo pipefail

# mpirun reads the list of nodes from the allocation.
exec mpirun -n "$SLURM_NTASKS" python "$@"
