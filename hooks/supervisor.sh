# shellcheck shell=sh disable=SC2154 # The script that loads this has set $pinfold_data.
# The two ways to a session's supervisor: its FIFOs, and the relay, which is Python. This file is
# loaded from beside runtime.sh, so that it is of the same release as that Python.

# Python names a session's folder. The scripts know its path only as far as the `@`.
pinfold_stem=$pinfold_data/private/sessions/${CLAUDE_PID:-$PPID}@

# Sets $pinfold_pid and the stem for the Claude Code that started this script. An MCP server is not
# told its number, and a shell that does not replace itself may stand between the two.
find_claude() {
    pinfold_pid=$PPID
    while [ "$pinfold_pid" != "$CLAUDE_PID" ]; do
        if { read -r pinfold_line <"/proc/$pinfold_pid/stat"; } 2>/dev/null; then
            case $pinfold_line in *' (sh) '* | *' (dash) '* | *' (bash) '*) ;; *) break ;; esac
            pinfold_line=${pinfold_line##*) ? }
        else
            pinfold_line=$(/bin/ps -o ppid=,comm= -p "$pinfold_pid" 2>/dev/null)
            case $pinfold_line in *[/\ ]sh | *[/\ ]dash | *[/\ ]bash) ;; *) break ;; esac
            pinfold_line=${pinfold_line#"${pinfold_line%%[0-9]*}"}
        fi
        pinfold_pid=${pinfold_line%% *}
    done
    pinfold_stem=${pinfold_stem%/*}/$pinfold_pid@
}

# Runs the function $1 with descriptor 3 leading to the supervisor, and 5 from it. The messages'
# form is in sandbox_core/claude/wire.py. Fails if no supervisor is running, or it has no free slot.
# shellcheck disable=SC2094,SC3013
ask_supervisor() {
    set -C # Creating a claim then fails if another script holds it.
    trap '' PIPE
    for pinfold_folder in "$pinfold_stem"*; do
        # Another machine or container may have the same number, but its supervisor is not seen here.
        read -r pinfold_line pinfold_key <"$pinfold_folder/supervisor" || continue
        [ "/proc/$pinfold_line/cwd" -ef "$pinfold_folder" ] || [ ! -d /proc/self ] || continue
        for pinfold_slot in 0 1 2 3 4 5 6 7; do
            pinfold_slot=$pinfold_folder/slots-$pinfold_key/$pinfold_slot
            true >"$pinfold_slot.claim" || continue
            # No open blocks, since each FIFO is first opened both ways. If the supervisor has died,
            # the write fails and the read ends.
            [ -p "$pinfold_slot.in" ] && [ -p "$pinfold_slot.out" ] && { "$1"; } \
                4<>"$pinfold_slot.out" 5<"$pinfold_slot.out" \
                4<>"$pinfold_slot.in" 3>"$pinfold_slot.in" 4<&-
            return
        done
    done
    return 1
}

find_python() {
    # shellcheck source=/dev/null
    . "$pinfold_data/runtime.sh"
    [ -x "$PINFOLD_PYTHON" ] && return
    echo "pinfold: its Python is gone, so nothing can run. Run pinfold's install.sh again." >&2
    return 1
}

# Becomes the relay's function $1, which gets the stem and $3 onwards. If it crashes, it exits $2.
relay() {
    pinfold_code="import posix, sys; sys.path.append(sys.argv[1])
sys.excepthook = lambda *error: (sys.__excepthook__(*error), posix._exit($2))
from sandbox_core.claude.relay import $1; $1(*sys.argv[2:])"
    shift 2
    exec "$PINFOLD_PYTHON" -I -S -X utf8 -c "$pinfold_code" \
        "${PINFOLD_ASSETS%/sandbox_core/bundle}" "$pinfold_stem" "$@"
}
