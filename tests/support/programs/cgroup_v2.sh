#!/bin/sh
# Runs jobs as a container runtime would on cgroup v2, and prints a section for each.
cgroups=/sys/fs/cgroup
mount -t cgroup2 cgroup2 $cgroups
echo +memory +hugetlb >$cgroups/cgroup.subtree_control

# usage: job NAME COMMAND...     The limit is the pod's, one level up, and is visible from inside.
job() {
    pod=$cgroups/$1
    echo "== $1"
    shift
    mkdir "$pod" "$pod/job"
    echo 300M >"$pod/memory.max"
    echo +memory >"$pod/cgroup.subtree_control"
    # shellcheck disable=SC2016 # The inner shell expands them.
    unshare -mpf --mount-proc sh -ec 'echo 0 >"$0/job/cgroup.procs"; mount -t tmpfs -o size=64m shm /dev/shm; "$@"' "$pod" "$@" 2>&1
    echo "status $?"
    grep -w oom_kill "$pod/memory.events"
}

preload=LD_PRELOAD=/opt/libshmspill.so
# Reading NCCL once outside keeps its pages off the jobs' accounts.
cat /opt/libnccl.so.2 >/dev/null

job bare /opt/nccl_segments /opt/libnccl.so.2 4 4
job fits env $preload /opt/nccl_segments /opt/libnccl.so.2 4 4
job too-large env $preload /opt/nccl_segments /opt/libnccl.so.2 12 4
job full-of-cache sh -ec "
    dd if=/dev/zero of=/file bs=1M count=400 conv=fsync status=none
    echo used \$(cat $cgroups/full-of-cache/memory.current)
    $preload /opt/nccl_segments /opt/libnccl.so.2 4 4"
# As in Docker: a limit of its own, and a namespace whose root is that cgroup.
job own-namespace sh -ec "
    echo 100M >$cgroups/own-namespace/job/memory.max
    unshare -C sh -ec 'umount $cgroups; mount -t cgroup2 cgroup2 $cgroups
        $preload SHMSPILL_REPORT_FREE=on df --output=avail -m /dev/shm'"

# usage: huge_job LIMIT MODE     The pool has room for every segment, and the cgroup for three. /dev/shm has none.
huge_job() {
    job "huge-$1" sh -ec "
        echo 30M >$cgroups/huge-$1/hugetlb.2MB.$1
        mount -t tmpfs -o size=1m shm /dev/shm
        mount -t hugetlbfs huge /hugetlbfs-0
        $preload SHMSPILL_DIR=/hugetlbfs-0 SHMSPILL_MODE=$2 /opt/nccl_segments /opt/libnccl.so.2 2 2"
}
echo 30 >/proc/sys/vm/nr_hugepages
mkdir /hugetlbfs-0
huge_job max always
huge_job rsvd.max auto
