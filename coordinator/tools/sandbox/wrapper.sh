#!/bin/sh
# Stands in for git, rm, mv, chmod, chown, chgrp and docker on a child's PATH, through links.
# It explains what the operating system would refuse, and refuses what Landlock alone cannot.
#
# SANDBOX_GIT          the git folders that the child may not write, one a line
# SANDBOX_PRIVATE_GIT  the one among them whose index it may change
# SANDBOX_OVERLAY      the folder that its private copy covers
# SANDBOX_WRITABLE     the paths that it may write, one a line
#
# It is also a read-only child's `in-copy`, which runs mirror.py with $SANDBOX_PYTHON to copy
# $SANDBOX_PROJECT.

# Sets $program to the next of this name on the PATH. A sandbox inside a sandbox has two wrappers.
find_program() {
    rest=$PATH:
    while [ -n "$rest" ]; do
        program=${rest%%:*}/$name
        rest=${rest#*:}
        case $program in */.sandbox/bin/"$name") continue ;; esac
        [ -f "$program" ] && [ -x "$program" ] && return
    done
    echo "$name: command not found" >&2
    exit 127
}

# Fails with a message. $1 names the rule, by which refusals.py chooses its advice for the user.
refuse() {
    rule=$1
    shift
    printf 'sandbox[%s]: %s\n' "$rule" "$*" >&2
    exit 1
}

# Whether the path $1 is, or lies beneath, one of the lines of $2.
among() {
    rest=$2$newline
    while [ -n "$rest" ]; do
        line=${rest%%"$newline"*}
        rest=${rest#*"$newline"}
        [ -n "$line" ] && case $1/ in "${line%/}"/*) return 0 ;; esac
    done
    return 1
}

# Prints $1 with the links among its folders resolved.
resolve() {
    case $1 in /*) path=$1 ;; *) path=./$1 ;; esac
    if [ -d "$path" ] && [ ! -L "$path" ]; then
        cd -P "$path" 2>/dev/null && pwd -P
    else
        cd -P "${path%/*}/" 2>/dev/null && printf '%s/%s\n' "${PWD%/}" "${path##*/}"
    fi
}

# Whether any argument after the first is one of the words in the first.
any() {
    words=" $1 "
    shift
    for word; do
        case $words in *" ${word%%=*} "*) return 0 ;; esac
    done
    return 1
}

# Whether all of the arguments are options.
only_options() {
    for word; do
        case $word in -*) ;; *) return 1 ;; esac
    done
}

config_reads() {
    any '--unset --unset-all --add --replace-all --rename-section --remove-section -e --edit' "$@" &&
        return 1
    any '--get --get-all --get-regexp --get-urlmatch --get-color --get-colorbool -l --list' "$@" &&
        return
    count=0 skip=
    for word; do
        [ -n "$skip" ] && skip= && continue
        case $count$word in
        0get | 0list) return 0 ;;
        0edit) return 1 ;;
        ?-f | ?--file | ?--blob | ?--type | ?--default) skip=1 ;;
        ?-*) [ "$count" = 0 ] || return 1 ;;
        *) count=$((count + 1)) ;;
        esac
    done
    [ "$count" -le 1 ]
}

# Whether the git command $1, with its arguments, leaves the present repository as it is.
git_reads() {
    verb=$1
    shift
    case $1 in -h | --help) return 0 ;; esac
    listing='-l --list --contains --no-contains --merged --no-merged --points-at --sort --format'
    case $verb in
    '' | annotate | archive | blame | cat-file | check-* | cherry | clone | count-objects | describe | \
        diff | diff-* | for-each-ref | format-patch | fsck | grep | help | init | log | ls-* | \
        merge-base | merge-file | name-rev | patch-id | range-diff | rev-list | rev-parse | shortlog | \
        show | show-* | status | stripspace | var | verify-* | version | whatchanged) ;;
    branch)
        ! any '-d -D --delete -m -M --move -c -C --copy -u --set-upstream-to --unset-upstream' "$@" &&
            { any "$listing" "$@" || only_options "$@"; }
        ;;
    tag) ! any '-d --delete' "$@" && { any "$listing -v --verify" "$@" || only_options "$@"; } ;;
    config) config_reads "$@" ;;
    apply) any '--check --stat --numstat' "$@" || ! any '--index --cached -3 --3way -N' "$@" ;;
    clean) case " $* " in *' --dry-run '* | *' -n'* | *' -'[dfxX]n* | *' -'[dfxX][dfxX]n*) ;; *) return 1 ;; esac ;;
    hash-object) ! any -w "$@" ;;
    reflog) ! any 'expire delete drop' "$1" ;;
    stash | worktree | sparse-checkout) any 'list show' "$1" ;;
    remote | notes | submodule) only_options "$@" || any 'list show get-url status summary' "$1" "$2" ;;
    symbolic-ref) ! any '-d --delete' "$@" && config_reads "$@" ;;
    lfs) any 'ls-files status env version' "$1" ;;
    *) return 1 ;;
    esac
}

# Whether the git command $1 changes nothing but files and the index.
git_stages() {
    case $1 in
    add | stage | restore | mv | rm | apply | clean | update-index | checkout-index) ;;
    checkout)
        shift
        any '-b -B --orphan --detach' "$@" && return 1
        case " $* " in *' -- '?*) return 0 ;; esac
        only_options "$@" && return 1
        for word; do # a folder may have the name of a branch, which git would prefer
            case $word in -*) continue ;; esac
            "$program" --git-dir="$folder" rev-parse -q --verify "$word" >/dev/null && return 1
            [ -e "$word" ] || return 1
        done
        ;;
    *) return 1 ;;
    esac
}

# Runs git with the first $options of the arguments, and then the words of $1.
ask_git() {
    question=$1 index=0
    shift
    for word; do
        shift
        index=$((index + 1))
        [ "$index" -le "$options" ] && set -- "$@" "$word"
    done
    "$program" "$@" $question 2>/dev/null
}

check_git() {
    options=0 skip=
    for word; do
        if [ -n "$skip" ]; then skip=; else
            case $word in
            -C | -c | --git-dir | --work-tree | --namespace | --config-env) skip=1 ;;
            -*) ;;
            *) break ;;
            esac
        fi
        options=$((options + 1))
    done
    set -f
    (shift "$options" && git_reads "$@") && return
    folder=$(ask_git 'rev-parse --absolute-git-dir' "$@") && among "$folder" "$SANDBOX_GIT" || return 0
    shift "$options"
    # git ignores an alias that has the name of one of its commands.
    if ! any "$("$program" --list-cmds=builtins | tr '\n' ' ')" "$1" &&
        alias=$("$program" --git-dir="$folder" config --get "alias.$1" 2>/dev/null); then
        shift
        set -- $alias "$@"
        git_reads "$@" && return
    fi
    if [ "$folder" = "$SANDBOX_PRIVATE_GIT" ]; then
        git_stages "$@" && return
        refuse git-data \
            "git $1 is refused: you may not change commits, branches, stashes or git's" \
            "configuration. Leave your changes in the files; they are merged for you." \
            "git add, mv, rm and restore work."
    fi
    refuse git-data \
        "git $1 is refused: you may read git (status, diff, log, show, blame) but not" \
        "write it. Leave your changes in the files; plain mv and rm work. Uncommitted edits and" \
        "untracked files that you did not make are others' work: keep them. To take back an edit" \
        "of your own, edit the file again."
}

check_removal() {
    for word; do
        case /$word/ in */.git/*)
            among "$(resolve "$word")" "$SANDBOX_GIT" &&
                refuse git-data \
                    "$name is refused: $word is git's data, which you may not change."
            ;;
        esac
    done
}

check_attributes() {
    for word; do
        [ -n "$SANDBOX_WRITABLE" ] && [ -e "$word" ] && target=$(readlink -f -- "$word") || continue
        if ! among "$target" "$SANDBOX_WRITABLE" || among "$target" "$SANDBOX_GIT"; then
            printf '%s: %s: Operation not permitted\n' "$name" "$target" >&2
            exit 1
        fi
    done
}

# In an overlay, where Docker's server would take a path in the copy for the user's own files.
check_mounts() {
    top=${SANDBOX_OVERLAY%/} last=
    [ "$name" = docker-compose ] && set -- compose "$@"
    for word; do
        case $last in -v | -[dit]v | -[dit][dit]v | --volume | --mount) word=-v$word ;; esac
        last=$word source=
        case $word in
        -v*src=* | --mount=*src=*) source=${word#*src=} ;;
        -v*source=* | --mount=*source=*) source=${word#*source=} ;;
        -v*:* | --volume=*:*) source=${word#-v} && source=${source#*=} ;;
        run | up | create | start | restart | exec | watch) [ "$1" = compose ] && source=$top ;;
        esac
        case $source in *::*) continue ;; esac # as in pytest -v ./a.py::test
        source=${source%%[:,]*}
        case $source in /* | .*) source=$(readlink -m -- "$source") ;; *) continue ;; esac
        if among "$source" "$top" || among "$top" "$source"; then
            refuse container-mount \
                "$name is refused: a container would get the user's own files, and not your" \
                "private copy. Use docker build or docker cp, or say in your report that this" \
                'task needs "namespaces": false in the subagents settings.'
        fi
    done
}

# Prints the program to run. In a subshell, its variables cannot replace any of the caller's.
check() {
    name=${0##*/} newline='
'
    find_program
    case $name in
    git) check_git "$@" ;;
    rm | mv) check_removal "$@" ;;
    docker*) check_mounts "$@" ;;
    *) check_attributes "$@" ;;
    esac
    printf %s "$program"
}

if [ "${0##*/}" = in-copy ]; then
    self=$(readlink -- "$0")
    exec "$SANDBOX_PYTHON" -I -S "${self%/*}/mirror.py" "$SANDBOX_PROJECT" "$@"
fi

SANDBOX_PROGRAM=$(check "$@" </dev/null) || exit
exec "$SANDBOX_PROGRAM" "$@"
