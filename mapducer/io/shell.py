"""A user's command as a bash script that fails if any part of it does.

`pipefail` would not do: it lets a harmless SIGPIPE decide which way `if cat | grep -q x` goes. Traps leave
every status as it was. The main shell ends at the first failure; a subshell runs on and fails as it ends.
"""

# Each trap is given the statuses of the stages that have just run.
_ON_FAILURE = (
    "_mapducer_fail() { _mapducer_status=${_mapducer_status:-$1}; "
    'if ((BASHPID == $$)); then exit "$_mapducer_status"; else _mapducer_watch; fi; }; '
    "_mapducer_watch() { ((BASHPID == _mapducer_shell)) || { _mapducer_shell=$BASHPID; "
    'trap \'_mapducer_end "$?" "${PIPESTATUS[@]}"\' EXIT; }; }; '
    '_mapducer_judge() { local status; for status in "${@:1:$#-1}"; do '
    '((status == 0 || status == 141)) || _mapducer_fail "$status"; done; _mapducer_watch; }; '
    '_mapducer_end() { trap - DEBUG; _mapducer_judge "${@:2}"; exit "${_mapducer_status:-$1}"; }; '
    "_mapducer_shell=$$; set -E; trap '_mapducer_fail \"$?\"' ERR; "
)
_BEFORE_EACH_COMMAND = "set -T; trap '_mapducer_judge \"${PIPESTATUS[@]}\"' DEBUG; "


def script_for(command: str) -> str:
    # All on the command's first line, so that bash's messages give the user's line numbers.
    return f"{_ON_FAILURE}{_BEFORE_EACH_COMMAND * ('|' in command)}{command}\n\nexit"
