#!/bin/bash
# One rank for each task, started by srun:
#     sbatch -n 64 slurm/srun.sbatch jobs/wordcount.py IN OUT
#SBATCH --job-name=mapducer
#SBATCH --ntasks=2
set -euo pipefail

# srun must speak the protocol of the MPI library that mpi4py loads. SLURM_MPI_TYPE overrides the choice.
mpi=${SLURM_MPI_TYPE:-$(python -m mapducer doctor --srun-mpi)}

# Without --kill-on-bad-exit, srun leaves the other ranks waiting when one is killed.
exec srun --mpi="$mpi" --kill-on-bad-exit=1 python "$@"
