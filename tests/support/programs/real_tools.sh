#!/usr/bin/env bash
# usage: real_tools.sh PYTHON [more]
# Stages ./source in /dev/shm with everyday tools, and prints all that they show. `more` adds rsync and sqlite3.
set -euo pipefail
export LC_ALL=C TZ=UTC
disk=$PWD

# Folders' sizes and times depend on the file system and on the clock.
show() {
    echo "== $1"
    (
        cd "$1"
        find . -type d -printf '%p %M %U:%G\n' -o -printf '%p %y %M %U:%G %n %s %T@ %l\n' | sort
        find . -type f -exec cksum {} + | sort
    )
}

cp -a source /dev/shm/copy
show /dev/shm/copy
diff -r --no-dereference source /dev/shm/copy
ls -lA --full-time /dev/shm/copy/train/cat
ls -A /dev/shm
du -sk /dev/shm/copy /dev/shm
du -ab /dev/shm/copy/train/cat | sort
find /dev/shm -type f -size +20M | sort
find /dev/shm -type l
find /dev/shm -samefile /dev/shm/copy/labels | sort
realpath -e /dev/shm/copy/latest/cat/1.bin

tar -C /dev/shm --sort=name --format=gnu -cf archive.tar copy
tar -tvf archive.tar | grep -v ^d
mv /dev/shm/copy moved
show moved
mv moved /dev/shm/moved
show /dev/shm/moved
mv /dev/shm/moved/notes /dev/shm/notes
cp -a /dev/shm/notes "$disk/notes"
rm -r /dev/shm/moved

cd /dev/shm
tar -xpf "$disk/archive.tar"
tar -df "$disk/archive.tar"
rm "$disk/archive.tar"
ln notes copy/hard
ln -L copy/latest/cat/1.bin copy/followed
ln -s ../notes copy/soft
cp -al copy/train copy/linked
sed -i s/a/b/ copy/labels
tee copy/teed <notes
chmod -R go-r copy/train
touch -h -d 2001-02-03 copy/labels copy/teed copy/soft copy/hard
show /dev/shm
rm -r copy notes
cd "$disk"

"$1" -S "$(dirname "$0")/real_tools.py"
show /dev/shm/python
show back
rm -r /dev/shm/python back notes

if [[ ${2-} == more ]]; then
    for round in first second; do
        echo "== rsync, $round"
        rsync -aH --itemize-changes source/ /dev/shm/synced/ | sort
    done
    show /dev/shm/synced
    rsync -aH /dev/shm/synced/ back/
    show back
    rm -r /dev/shm/synced back
    sqlite3 /dev/shm/a.db 'pragma journal_mode=wal; create table t(a); insert into t values(zeroblob(70000000))'
    sqlite3 /dev/shm/a.db 'vacuum; pragma integrity_check; select length(a) from t'
    rm /dev/shm/a.db
fi
echo "== left: $(ls -A /dev/shm)"
