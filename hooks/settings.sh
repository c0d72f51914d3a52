# shellcheck shell=sh
# Whether a project may have opted in, told without starting a program. A wrong yes only costs
# time, since the supervisor reads the settings properly; a wrong no would turn pinfold off.

# Does the file $1 hold a "pinfold" key? One whose first key is "source" is only a marketplace.
has_key() {
    [ -f "$1" ] || return 1
    [ -r "$1" ] || return 0
    pinfold_seen=
    while IFS= read -r pinfold_line || [ -n "$pinfold_line" ]; do
        while :; do
            case $pinfold_seen:$pinfold_line in
            :*'"pinfold"'*) pinfold_seen=yes pinfold_line=${pinfold_line#*\"pinfold\"} ;;
            yes:*\"*)
                case ${pinfold_line#*\"} in source\"*) pinfold_seen= ;; *) return 0 ;; esac
                ;;
            *) break ;;
            esac
        done
    done <"$1"
    [ -n "$pinfold_seen" ]
}

folder_has_key() {
    has_key "$1/.claude/settings.local.json" || has_key "$1/.claude/settings.json"
}

# Do the settings that `claude --settings` was given hold the key? $1 is where it started.
flag_has_key() {
    pinfold_claude=${CLAUDE_PID:-$PPID}
    if [ -r "/proc/$pinfold_claude/cmdline" ]; then
        # `read` drops the separators, so a program starts only once the flag is seen.
        pinfold_words=
        while IFS= read -r pinfold_line || [ -n "$pinfold_line" ]; do
            case $pinfold_line in *--settings*) pinfold_words=yes ;; esac
        done <"/proc/$pinfold_claude/cmdline"
        [ -n "$pinfold_words" ] || return 1
        pinfold_words=$(PATH=/usr/bin:/bin tr '\n\000' ' \n' <"/proc/$pinfold_claude/cmdline") ||
            return 0
        pinfold_gap='
'
    else
        [ -d /proc/self ] && return 1
        # Only a program can read them on macOS. Its "no" is kept, in one of a hundred files.
        pinfold_mark=$CLAUDE_PLUGIN_DATA/no-flag-$((pinfold_claude % 100))
        pinfold_owner="$pinfold_claude $CLAUDE_CODE_SESSION_ID"
        [ -n "$CLAUDE_PLUGIN_DATA" ] && [ -n "$CLAUDE_CODE_SESSION_ID" ] || pinfold_mark=/dev/null
        [ -z "$pinfold_afresh" ] && { read -r pinfold_line <"$pinfold_mark"; } 2>/dev/null &&
            [ "$pinfold_line" = "$pinfold_owner" ] && return 1
        pinfold_words=$(/bin/ps -ww -o args= -p "$pinfold_claude") || return 0
        pinfold_gap=' '
        { true >"$pinfold_mark"; } 2>/dev/null
    fi
    while :; do
        case $pinfold_words in *"$pinfold_gap"--settings[="$pinfold_gap"]*) ;; *) break ;; esac
        pinfold_words=${pinfold_words#*"$pinfold_gap"--settings[="$pinfold_gap"]}
        pinfold_file=${pinfold_words%%"$pinfold_gap"*}
        case $pinfold_file in
        *\{*) case $pinfold_words in *'"pinfold"'*) return 0 ;; esac ;;
        *)
            case $pinfold_file in /*) ;; *) pinfold_file=$1/$pinfold_file ;; esac
            has_key "$pinfold_file" && return
            # ps has cut a path at its space.
            [ "$pinfold_gap" = ' ' ] && [ ! -e "$pinfold_file" ] && return
            ;;
        esac
    done
    [ "$pinfold_gap" = ' ' ] && { echo "$pinfold_owner" >"$pinfold_mark"; } 2>/dev/null
    return 1
}

# $1 is the folder that Claude Code started in, and $2 the list of enabled projects.
may_be_opted_in() {
    pinfold_root=${1%/}
    while :; do
        folder_has_key "$pinfold_root" && return
        case $pinfold_root in */*) ;; *) break ;; esac
        [ -e "$pinfold_root/.git" ] && break
        pinfold_root=${pinfold_root%/*}
    done

    # pinfold's own record of a ticket, beside the list, outlasts the mark in git's folder.
    [ -e "${2%/*}/tickets$pinfold_root/pinfold-ticket" ] && return

    # A linked worktree takes the local settings of the main one, and a ticket's needs none.
    if [ -f "$pinfold_root/.git" ]; then
        IFS= read -r pinfold_line <"$pinfold_root/.git"
        pinfold_line=${pinfold_line#gitdir: }
        case $pinfold_line in /*) ;; *) pinfold_line=$pinfold_root/$pinfold_line ;; esac
        [ -e "$pinfold_line/pinfold-ticket" ] && return
        pinfold_line=${pinfold_line%/worktrees/*}
        pinfold_root=${pinfold_line%/.git}
        folder_has_key "$pinfold_root" && return
    fi

    # The environment scrub hides CLAUDE_CONFIG_DIR, but the plugin's data folder is inside it.
    pinfold_config=${CLAUDE_CONFIG_DIR:-${CLAUDE_PLUGIN_DATA%/plugins/data/*}}
    for pinfold_file in \
        "${pinfold_config:-$HOME/.claude}/settings.json" \
        "${pinfold_config:-$HOME/.claude}/remote-settings.json" \
        /etc/claude-code/managed-settings.json \
        /etc/claude-code/managed-settings.d/*.json \
        "/Library/Application Support/ClaudeCode"/managed-settings.json \
        "/Library/Application Support/ClaudeCode"/managed-settings.d/*.json; do
        has_key "$pinfold_file" && return
    done

    # A profile may be binary, which `read` cannot take.
    for pinfold_file in "/Library/Managed Preferences"/com.anthropic.claudecode.plist \
        "/Library/Managed Preferences"/*/com.anthropic.claudecode.plist; do
        [ -f "$pinfold_file" ] && /usr/bin/grep -q pinfold "$pinfold_file" && return
    done
    flag_has_key "$1" && return

    [ -f "$2" ] || return 1
    while IFS= read -r pinfold_line; do
        case $pinfold_line in "$1" | "$pinfold_root") return 0 ;; esac
    done <"$2"
    return 1
}

# Sets $pinfold_data, and fails if this project has surely not opted in.
find_data() {
    case $CLAUDE_CODE_SHELL_PREFIX in
    /*/pinfold/entry)
        pinfold_data=${CLAUDE_CODE_SHELL_PREFIX%/entry}
        [ -f "$pinfold_data/runtime.sh" ] && return
        ;;
    esac
    case $XDG_DATA_HOME in
    /*) pinfold_data=$XDG_DATA_HOME/pinfold ;;
    *) pinfold_data=$HOME/.local/share/pinfold ;;
    esac
    may_be_opted_in "${CLAUDE_PROJECT_DIR:-$PWD}" "$pinfold_data/private/enabled"
}
