#!/usr/bin/env bash
# Games an hour of `selfplay --slurm` on one node and on two, on the test cluster, whose nodes have
# one core each. Each node gets the same number of games, and the time runs from the submission to
# the last game. It needs two idle cores.
#
#   benches/cluster.sh [OUZEL [GAMES_PER_NODE]]
set -euo pipefail

ouzel=$(realpath "${1:-target/release/ouzel}")
games=${2:-120}
slurm=$(dirname "$0")/../tests/slurm.sh
folder=$(mktemp -d)
trap '"$slurm" stop "$folder/cluster"; rm -rf "$folder"' EXIT
"$slurm" start "$folder/cluster"
export SLURM_CONF=$folder/cluster/slurm.conf

games_an_hour() {
    local nodes=$1
    shift
    "$ouzel" selfplay --slurm --shards "$nodes" --games $((nodes * games)) --out "$folder/$nodes" \
        --backend cpu --seed 1 --visits 16 --max-plies 40 --random-plies 8 "$@" |
        awk '$1 == "speed:" { gsub(",", "", $2); print $2 }'
}

one=$(games_an_hour 1 --sbatch-arg=--nodelist=n1)
two=$(games_an_hour 2)
awk -v one="$one" -v two="$two" \
    'BEGIN { printf "games an hour: %d on one node, %d on two; ratio %.2f\n", one, two, two / one }'
