# Prepares a check so that no failure in it is lost. The arguments are the pieces of its text.
# strict.py then runs `_check_script`, and after it `_check_finish`.
#
# `set -eo pipefail` is not enough. It misses a line such as `a && b` or `! a`, it takes SIGPIPE for
# a failure, and it makes `! tsc | grep x` pass exactly when tsc reports x. So pipes keep their usual
# meaning here. A trap notes the failures that they hide, and the notes decide at the end.

_check_notes=$(command -p mktemp) || exit 126

# Follows each top-level command. After `set +e` it only hands the status on.
_check_end_of_line() {
    local status=$?
    _check_may_fail=
    if [[ $status != 0 && $- == *e* ]]; then exit "$status"; fi
    return "$status"
}

# Looks at the pipeline that has just ended. Arguments: the file that holds it, if any, the
# pipeline's status, and the status of each stage.
_check_look_back() {
    local file=$1 status=$2 stage
    shift 2
    # A sourced file, such as nvm.sh, is not written for these rules.
    if [[ $file && $file != "${BASH_SOURCE-}" ]]; then return 0; fi
    if [[ $_check_depth != "$BASH_SUBSHELL" ]]; then
        _check_depth=$BASH_SUBSHELL
        trap "$_check_trap" EXIT  # no command follows a subshell's last pipeline
    fi
    for stage; do
        if [[ $stage == 126 || $stage == 127 ]]; then
            echo "$stage" >>"$_check_notes"
        elif [[ $_check_may_fail || $- != *e* ]]; then  # after `|| true` or `set +e`
            continue
        elif [[ $stage != 0 && $stage != 141 ]]; then  # 141 is SIGPIPE
            # Under `!` these two are never both 0.
            if [[ $status == 0 && ${!#} == 0 ]]; then echo "$stage" >>"$_check_notes"; fi
        fi
    done
}
_check_trap='_check_look_back "${BASH_SOURCE-}" "$?" "${PIPESTATUS[@]}"'
_check_depth=0 _check_may_fail=

command_not_found_handle() {
    if [[ ${BASH_SOURCE[1]-} && ${BASH_SOURCE[1]} != "${BASH_SOURCE-}" ]]; then
        echo "bash: $1: command not found" >&2
    else
        echo "127 $1" >>"$_check_notes"  # said at the end, where no redirection can hide it
    fi
    return 127
}

# In a real copy, an absolute path into the user's project must lead into the copy.
if [[ ${SUBAGENT_PROJECT-} && $* == *"$SUBAGENT_PROJECT"* ]]; then
    _check_copy=$SUBAGENT_COPY
    if [[ $_check_copy == *[^[:alnum:]_./+-]* ]]; then  # it may go where nothing quotes it
        _check_copy=$_check_notes.copy
        command -p ln -s "$SUBAGENT_COPY" "$_check_copy" || exit 126
    fi
    _check_moved=()
    for _check_piece; do
        _check_rest=
        while [[ $_check_piece =~ ^(.*[^[:alnum:]_./-])?"$SUBAGENT_PROJECT"([^[:alnum:]_.-].*)?$ ]]; do
            _check_rest=$_check_copy${BASH_REMATCH[2]}$_check_rest
            _check_piece=${BASH_REMATCH[1]}
        done
        _check_moved+=("$_check_piece$_check_rest")
    done
    set -- "${_check_moved[@]}"
fi

# Only bash's own parser knows whether a piece ends a command, or lies in a quote or an `if`.
# Our own commands go on the check's lines, so that bash's errors give the right line numbers.
_check_ends_in_true=$'^[^#]*[|][|][[:space:]]*(true|:)[[:blank:]]*(;|[[:blank:]]#[^\'"\n]*)?\n?$'
_check_script= _check_line= _check_after=
for _check_piece; do
    _check_line+=$_check_piece
    if "$BASH" -n -O extglob -c $'{ :\n'"$_check_line"$'\n}' 2>/dev/null; then
        _check_script+=$_check_after
        if [[ $_check_line =~ $_check_ends_in_true ]]; then _check_script+='_check_may_fail=1; '; fi
        _check_script+=$_check_line
        _check_line= _check_after='_check_end_of_line; '
    fi
done
if [[ $_check_line ]]; then  # it is not a whole command, and bash will say so
    _check_script+=$_check_after$_check_line
else
    _check_script+=$'\n_check_end_of_line'
fi

# Exits with the check's status, which is the argument, unless the notes hold a failure.
_check_finish() {
    local status=$1 noted program
    while read -r noted program; do
        if [[ $program ]]; then
            echo "bash: $program: command not found" >&2
            status=127
        elif [[ $status == 0 ]]; then
            status=$noted
        fi
    done <"$_check_notes"
    command -p rm -f "$_check_notes"
    exit "$status"
}
