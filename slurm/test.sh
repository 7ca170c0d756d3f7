#!/bin/bash
# Runs embed.sbatch under a real one-node Slurm that listens on loopback only. It installs Debian's
# packages if they are missing, keeps all state in a temporary folder, and stops what it started.
#
#   sudo slurm/test.sh target/debug/ferroclip

set -euo pipefail

readonly SHARDS=3 TARS=6 IMAGES_PER_TAR=20

fail() {
    echo "slurm/test.sh: $*" >&2
    exit 1
}

[[ $# == 1 && -x $1 ]] || fail "usage: slurm/test.sh PATH_TO_FERROCLIP"
((EUID == 0)) || fail "the Slurm daemons need root"

# The daemons bind to the address of the host's name, so give this script a name of its own.
if [[ $(uname -n) != localhost ]]; then
    # shellcheck disable=SC2016 # The inner shell expands it.
    exec unshare --uts bash -c 'hostname localhost && exec "$@"' - "$0" "$@"
fi

FERROCLIP_BIN=$(realpath "$1")
repository=$(realpath "$(dirname "$0")/..")
work=$(mktemp -d)
daemons=()
export FERROCLIP_BIN FERROCLIP_DEVICE=cpu SLURM_CONF=$work/slurm.conf

clean_up() {
    local status=$? daemon
    ((status == 0)) || tail -n 20 "$work"/*.log >&2 || true
    ((status == 0 || ${#daemons[@]} < 3)) || timeout 10 scancel --name=ferroclip || true
    for daemon in "${daemons[@]}"; do
        kill "$daemon" || true
        wait "$daemon" || true
    done
    rm -rf "$work"
}
trap clean_up EXIT

install_slurm() {
    hash munged slurmctld slurmd sbatch 2>/dev/null && return
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends \
        munge slurmctld slurmd slurm-client >/dev/null
}

# Starts a daemon in the foreground of a background job. The last one started is stopped first.
start() {
    "$@" >"$work/$1.log" 2>&1 &
    daemons=("$!" "${daemons[@]}")
}

wait_until() {
    for _ in {1..120}; do
        "$@" 2>/dev/null && return
        sleep 0.5
    done
    fail "timed out waiting for: $*"
}

node_is_idle() { [[ $(sinfo --noheader --format=%t) == idle ]]; }
queue_is_empty() { [[ -z $(squeue --noheader) ]]; }

# The node claims the processors and memory of two tasks, and two harmless devices stand in for GPUs.
start_slurm() {
    local port=$((20000 + RANDOM % 10000))
    cat >"$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort=$port
SlurmdPort=$((port + 1))
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket=$work/munge.socket
StateSaveLocation=$work/state
SlurmdSpoolDir=$work/spool
SlurmctldPidFile=$work/slurmctld.pid
SlurmdPidFile=$work/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SchedulerParameters=batch_sched_delay=0
SlurmdParameters=config_overrides
GresTypes=gpu
NodeName=localhost NodeAddr=127.0.0.1 CPUs=32 RealMemory=32768 Gres=gpu:2
PartitionName=main Nodes=localhost Default=YES
CONF
    printf 'Name=gpu File=%s\n' /dev/zero /dev/full >"$work/gres.conf"
    mkdir "$work/state" "$work/spool"
    chmod 755 "$work"
    (umask 077 && head -c 128 /dev/urandom >"$work/munge.key")

    start munged --foreground --key-file="$work/munge.key" --socket="$work/munge.socket" \
        --pid-file="$work/munged.pid" --seed-file="$work/munged.seed"
    wait_until test -S "$work/munge.socket"
    start slurmctld -D
    start slurmd -D
    wait_until node_is_idle
}

make_tars() {
    local tar image
    mkdir samples tars
    for ((tar = 0; tar < TARS; tar++)); do
        for ((image = 0; image < IMAGES_PER_TAR; image++)); do
            cp "$repository/tests/fixtures/inputs/images/plain.jpg" "samples/$image.jpg"
            echo "image $image of tar $tar" >"samples/$image.txt"
        done
        tar --create --sort=name --file "tars/0$tar.tar" --directory samples .
    done
}

# Submits the tasks in $1 and waits for them.
submit() {
    sbatch --quiet --array="$1" "$repository/slurm/embed.sbatch" \
        "tars/{00..0$((TARS - 1))}.tar" --out out --model "$repository/tests/fixtures/tiny-clip"
    wait_until queue_is_empty
}

# Fails unless the store holds $1 images, each once.
expect_images() {
    local images
    images=$("$FERROCLIP_BIN" search anything --index out --top 1000 --json --device cpu 2>search.log | cut -d '"' -f 4)
    [[ $(wc -l <<<"$images") == "$1" && $(sort -u <<<"$images" | wc -l) == "$1" ]] ||
        fail "expected $1 images, each once"
}

# Fails unless $1 tasks so far have ended with the line $2.
expect_tasks() {
    [[ $(tail --quiet --lines=1 ferroclip-*.log | grep -cx "$2") == "$1" ]] || fail "expected $1 times: $2"
}

install_slurm
cd "$work"
start_slurm
make_tars
share=$((TARS * IMAGES_PER_TAR / SHARDS))

# One task alone, as when a part of an array is submitted again; then the whole array.
FERROCLIP_SHARDS=$SHARDS submit 1
expect_images $share
submit "0-$((SHARDS - 1))"
expect_images $((share * SHARDS))
expect_tasks $SHARDS "$share done, 0 skipped, 0 failed"
expect_tasks 1 "0 done, $share skipped, 0 failed"

# A mistaken array is refused, and changes nothing.
submit 2
expect_tasks 1 "error: tasks must be numbered from 0.*"
expect_images $((share * SHARDS))

echo "slurm/test.sh: passed"
