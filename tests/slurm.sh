#!/usr/bin/env bash
# A Slurm cluster of two nodes, n1 and n2, on this machine. All its files are in DIR, and it runs
# as the calling user. Debian's packages: slurmctld slurmd slurm-client munge.
#
#   tests/slurm.sh start DIR [CORES]   then: export SLURM_CONF=DIR/slurm.conf
#   tests/slurm.sh lose DIR NODE       ends a node and its jobs at once, as a power cut would
#   tests/slurm.sh revive DIR NODE
#   tests/slurm.sh stop DIR
#
# Each node has CORES cores (1), and one GPU that exists only in Slurm's books.
set -euo pipefail
PATH=$PATH:/usr/sbin

action=${1:?give start, lose, revive or stop}
mkdir -p "${2:?give a folder}"
folder=$(realpath "$2")
export SLURM_CONF=$folder/slurm.conf

free_ports() {
    python3 -c '
import socket
servers = [socket.create_server(("127.0.0.1", 0)) for _ in range(3)]
print(*(server.getsockname()[1] for server in servers))'
}

configure() {
    local cores=$1 host address ports
    host=$(hostname -s)
    # The daemons listen only where the host's name leads: 127.0.0.1, or 127.0.1.1 on Debian.
    address=$(getent ahostsv4 "$host" | awk 'NR == 1 { print $1 }')
    read -ra ports < <(free_ports)
    echo "Name=gpu File=/dev/full" >"$folder/gres.conf"
    cat >"$SLURM_CONF" <<END
ClusterName=ouzel
SlurmctldHost=$host($address)
SlurmctldPort=${ports[0]}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser=$(id -un)
SlurmdUser=$(id -un)
AuthInfo=socket=$folder/munge.socket
StateSaveLocation=$folder/state
SlurmdSpoolDir=$folder/%n
SlurmctldPidFile=$folder/slurmctld.slurm-pid
SlurmdPidFile=$folder/%n.slurm-pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
# Small, so that a few shards are too many for one array.
MaxArraySize=4
GresTypes=gpu
NodeName=n1 NodeHostname=$host NodeAddr=$address Port=${ports[1]} CPUs=$cores Gres=gpu:1
NodeName=n2 NodeHostname=$host NodeAddr=$address Port=${ports[2]} CPUs=$cores Gres=gpu:1
PartitionName=main Nodes=n1,n2 Default=YES
PartitionName=urgent Nodes=n1,n2 PriorityTier=2
END
}

daemon() {
    local name=$1
    shift
    "$@" </dev/null >"$folder/$name.log" 2>&1 &
    echo $! >"$folder/$name.pid"
    disown
}

await() {
    local deadline=$((SECONDS + 120))
    until "$@"; do
        if ((SECONDS > deadline)) || grep -qs fatal: "$folder"/*.log; then
            tail "$folder"/*.log >&2
            stop
            echo "the cluster did not start" >&2
            exit 1
        fi
        sleep 0.1
    done
}

nodes_are_idle() {
    [[ $(sinfo --noheader --partition=main --format='%D %T' 2>/dev/null) == "2 idle" ]]
}

start() {
    mkdir -p "$folder"/{state,n1,n2}
    configure "$1"
    mungekey --create --force --keyfile="$folder/munge.key"
    daemon munged munged --foreground --force --key-file="$folder/munge.key" \
        --socket="$folder/munge.socket" --pid-file="$folder/munged.own-pid" \
        --seed-file="$folder/munge.seed"
    await test -S "$folder/munge.socket"
    daemon slurmctld slurmctld -D -c
    await grep -qs "Running as primary" "$folder/slurmctld.log"
    daemon n1 slurmd -D -N n1
    daemon n2 slurmd -D -N n2
    await nodes_are_idle
}

end_daemon() {
    [[ -f $folder/$1.pid ]] || return 0
    kill -KILL "$(<"$folder/$1.pid")" 2>/dev/null || true
    rm "$folder/$1.pid"
}

# A job is no child of slurmd, so it is known by the environment that this cluster gave it.
jobs_of() {
    grep -lszFx "SLURM_CONF=$SLURM_CONF" /proc/[0-9]*/environ |
        xargs -r grep -lszFx "SLURMD_NODENAME=$1" | cut -d/ -f3
}

end_node() {
    local process keeper
    end_daemon "$1"
    for process in $(jobs_of "$1"); do
        # Its keeper would report the job's end.
        if read -r _ _ _ keeper _ <"/proc/$process/stat" && grep -q slurmstepd "/proc/$keeper/comm"; then
            kill -KILL "$keeper"
        fi
        kill -KILL "$process"
    done 2>/dev/null || true
}

stop() {
    end_node n1
    end_node n2
    end_daemon slurmctld
    end_daemon munged
}

case $action in
start) start "${3:-1}" ;;
lose)
    end_node "${3:?give a node}"
    # Slurm does the same by itself after SlurmdTimeout, which is five minutes.
    scontrol update NodeName="$3" State=DOWN Reason=lost
    ;;
revive)
    daemon "${3:?give a node}" slurmd -D -c -N "$3"
    scontrol update NodeName="$3" State=RESUME
    ;;
stop) stop ;;
*) echo "give start, lose, revive or stop" >&2 && exit 1 ;;
esac
