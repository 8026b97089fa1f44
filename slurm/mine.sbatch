#!/bin/bash
# Mine frequent itemsets.
#
#   sbatch --nodes=3 --exclusive --mem=0 --time=2:00:00 slurm/mine.sbatch baskets.dat --min-support 0.1% -o itemsets.parquet
#
# Ranks and their memory follow the allocation. Two minutes before the time limit the job stops,
# requeues itself and goes on. `mpilb` has to be on the PATH. See docs/clusters.md.
#SBATCH --job-name=mpilb-mine
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

exec mpilb batch mine "$@"
