#!/bin/sh
#SBATCH --job-name=rowcall
#SBATCH --nodes={nodes}
#SBATCH --gpus-per-node={gpus}
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --requeue
#SBATCH --signal=B:TERM@600
# The signal comes ten minutes before the time limit, and leaves a checkpoint. Submit this again to go on from it.
cd {folder} && exec {command}
