#!/bin/sh
# For Epilog= in slurm.conf, with the shmspill command in the same folder.
#
# Slurm can kill a job's keeper before it has removed its links from /dev/shm. This removes those, and
# leaves what other jobs on the node still have.
"${0%/*}/shmspill" clean >/dev/null

# Any other status would drain the node.
exit 0
