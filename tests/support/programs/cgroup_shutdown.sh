#!/bin/sh
# Stops a job as systemd or Slurm would, on a real cgroup, and prints who is left at each stage.
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -t tmpfs -o size=64m shm /dev/shm
job=/sys/fs/cgroup/job
mkdir $job

report() {
    echo "$1: $(while read -r pid; do cat "/proc/$pid/comm"; done <$job/cgroup.procs | sort | xargs)"
}

mkfifo /ready
(
    echo 0 >$job/cgroup.procs
    LD_PRELOAD=/opt/libshmspill.so /opt/program
    trap '' TERM
    echo >/ready
    exec sleep inf
) &
read -r _ </ready
# shellcheck disable=SC2046 # One word for each process.
kill $(cat $job/cgroup.procs)
sleep 3
report "shutting down"
ls /dev/shm
kill -KILL $!
for _ in $(seq 60); do grep -q . $job/cgroup.procs && sleep 0.5; done
report ended
ls -A /dev/shm
