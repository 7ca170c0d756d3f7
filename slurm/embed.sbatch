#!/bin/bash
# Embeds a collection with a Slurm job array: one task a GPU, all writing into one folder.
#
#   sbatch --array=0-7 slurm/embed.sbatch '/data/{00000..00999}.tar' --out /data/embeddings
#
# The arguments are those of `ferroclip embed`. To carry on after a failure or the time limit, submit
# the same command again.
#
#   FERROCLIP_BIN      the program (default: ferroclip, from PATH)
#   FERROCLIP_DEVICE   default: cuda, so that a task without a GPU fails instead of crawling
#   FERROCLIP_SHARDS   the size of the whole array, when only some of its tasks are submitted again

#SBATCH --job-name=ferroclip
#SBATCH --output=ferroclip-%A_%a.log
#SBATCH --ntasks=1
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=16
#SBATCH --mem=16G
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append

set -euo pipefail

task=${SLURM_ARRAY_TASK_ID:?submit this script as an array, such as --array=0-7}
shards=${FERROCLIP_SHARDS:-$SLURM_ARRAY_TASK_COUNT}
if ((SLURM_ARRAY_TASK_MAX >= shards)); then
    echo "error: tasks must be numbered from 0; to run only some of them, set FERROCLIP_SHARDS" >&2
    exit 2
fi

exec "${FERROCLIP_BIN:-ferroclip}" embed --shard "$task/$shards" --device "${FERROCLIP_DEVICE:-cuda}" "$@"
