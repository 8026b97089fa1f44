#!/bin/bash
# Run a job of your own, or a sample.
#
#   sbatch --nodes=3 --exclusive --mem=0 --time=2:00:00 slurm/job.sbatch JOB.py -o result/
#
# Ranks and their memory follow the allocation. Two minutes before the time limit the job stops,
# requeues itself and goes on. `mpilb` has to be on the PATH. See docs/clusters.md.
#SBATCH --job-name=mpilb-job
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

exec mpilb batch run "$@"
