#!/bin/sh
# An entrypoint that preloads the libshmspill.so beside it, and then runs its arguments.
#
# Where it may, it does what `shmspill enable` does, and so reaches every process of the container.
# Otherwise it exports LD_PRELOAD. It needs no `shmspill` command, but can take the library from one.
#
# The job must get its environment unchanged, so the functions that set variables run only in subshells.

use_system_tools() {
    unset CDPATH
    export LC_ALL=C PATH="/usr/bin:/bin${PATH:+:$PATH}"
}

find_library() {
    folder=$(cd "$(dirname -- "$0")" && pwd)
    if [ -f "$folder/libshmspill.so" ]; then
        printf '%s\n' "$folder/libshmspill.so"
    elif [ -x "$folder/shmspill" ]; then
        "$folder/shmspill" path
    else
        echo "entrypoint.sh: $folder/libshmspill.so is missing: put the library beside this script" >&2
        return 1
    fi
}

# Whether /etc is a container's own. src/cli/src/enable/container.rs has the same rules, and their reasons.
has_own_etc() {
    [ -r /proc/self/mountinfo ] || return
    has_layer='' has_engine=''
    while read -r _ _ _ source place details; do
        case $place in
        /)
            case "$source ${details#* - }" in
            '/ overlay '* | '/ fuse.fuse-overlayfs '*) has_layer=yes ;;
            *) return 1 ;;
            esac
            ;;
        /etc/hosts | /etc/hostname) case $source in */etc/*) ;; *) has_engine=yes ;; esac ;;
        /etc | "$list" | "$copy") return 1 ;;
        esac
    done </proc/self/mountinfo
    [ "$has_layer" ] && [ "$has_engine" ]
}

# Whether $1 is no link, and every user may read it.
is_public_file() {
    case $(ls -ld "$1") in -r??r??r*) ;; *) return 1 ;; esac
}

# Whether the list in $1 has the copy, outside its comments.
has_entry() {
    sed 's/#.*//' "$1" | tr '\t:' '  ' | tr ' ' '\n' | grep -qFx "$copy"
}

# Whether a program works with the library $1, and has glibc: musl does not read the list.
loads() {
    maps=$(LD_PRELOAD=$1 /bin/cat /proc/self/maps) || return
    case $maps in *"$1"*) ;; *) return 1 ;; esac
    case $maps in */libc.so.6* | */libc-2.*) ;; *) return 1 ;; esac
}

is_done() {
    is_public_file "$copy" && cmp -s "$library" "$copy" && is_public_file "$list" && has_entry "$list"
}

# Puts the draft in the place of $1, in one step and only once it is on disk.
publish() {
    [ ! -d "$1" ] && dd if=/dev/null of="$draft" conv=notrunc,fsync && mv -f "$draft" "$1"
}

# Prints the reason if it fails.
preload_all() {
    list=/etc/ld.so.preload copy=/etc/libshmspill.so draft=''
    trap 'rm -f "$draft"' EXIT
    is_done && return
    has_own_etc || give_up "/etc may be a host's"
    if [ -e "$list" ] || [ -L "$list" ]; then
        is_public_file "$list" || give_up "$list is not a plain file that all users can read"
    fi
    { draft=$(mktemp /etc/.shmspill-XXXXXX) && cp "$library" "$draft" && chmod 644 "$draft"; } || cannot_write
    loads "$draft" || give_up "this image's /bin/cat does not load it with glibc"
    publish "$copy" || cannot_write
    { draft=$(mktemp /etc/.shmspill-XXXXXX) && chmod 644 "$draft"; } || cannot_write
    [ ! -e "$list" ] || cp -p "$list" "$draft" || cannot_write
    has_entry "$draft" && return
    [ -z "$(tail -c 1 "$draft")" ] || echo >>"$draft" || cannot_write
    { echo "$copy" >>"$draft" && publish "$list"; } || cannot_write
}

give_up() {
    echo "$1"
    exit 1
}

cannot_write() {
    give_up "/etc cannot be written. With -e LD_PRELOAD=$library, docker exec and health checks get it too"
}

# Preloads the whole container if it may, and prints the job's LD_PRELOAD.
prepare() {
    use_system_tools
    library=$(find_library) || return
    value=${LD_PRELOAD-}
    if ! reason=$(preload_all 2>/dev/null); then
        case :$value: in
        *[:\ ]"$library"[:\ ]*) ;;
        *)
            echo "entrypoint.sh: only the command and its children get the library, since $reason" >&2
            value=${value:+$value:}$library
            ;;
        esac
    fi
    printf %s "$value"
}

# dash drops variables whose names a shell cannot have, such as `discovery.type`, but /proc still shows
# them. Prints the quoted words that start the command $1 with them. busybox has no `sed -z`, and drops none.
restorer() {
    use_system_tools
    words=$(sed -z -n "/^[A-Za-z_][A-Za-z0-9_]*=/d; s/'/'\\\\''/g; s/^[^=].*=.*/'&'/p" "/proc/$$/environ" | tr '\0' ' ')
    [ "$words" ] || return
    printf '%s -- %s' "$(command -v env)" "$words"
    # env would take such a command for one more variable.
    case $1 in *=*) printf '%s -n 0 --' "$(command -v nice)" ;; esac
}

if [ $# -eq 0 ]; then
    echo "entrypoint.sh: no command. Setting an entrypoint clears the image's own, so give it again" >&2
    exit 2
fi
LD_PRELOAD=$(prepare </dev/null) || exit 1
if [ "$LD_PRELOAD" ]; then export LD_PRELOAD; else unset LD_PRELOAD; fi
eval "exec $(restorer "$1" 2>/dev/null) \"\$@\""
