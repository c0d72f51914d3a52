# shellcheck shell=sh
# Searches the settings for a word, so that Python need not start where it has nothing to do. A
# wrong yes only costs time, since Python then decides. A wrong no would turn pinfold off.

# Gives the function $1 each settings file of the start folder $2 and the user's folder $3, and
# the file $4. It leaves the project's root, its git folder and its main worktree in variables.
search_files() {
    pinfold_test=$1 pinfold_root=${2%/} pinfold_main=$2
    set -- "$3/settings.json" "$3/remote-settings.json" ${4:+"$4"} \
        "/Library/Managed Preferences"/com.anthropic.claudecode.plist \
        "/Library/Managed Preferences"/*/com.anthropic.claudecode.plist
    for pinfold_file in /etc/claude-code "/Library/Application Support/ClaudeCode"; do
        set -- "$@" "$pinfold_file/managed-settings.json" "$pinfold_file"/managed-settings.d/*.json
    done
    while :; do
        set -- "$pinfold_root/.claude/settings.local.json" "$pinfold_root/.claude/settings.json" "$@"
        pinfold_git=$pinfold_root/.git
        if [ -f "$pinfold_git" ]; then # A linked worktree has the main one's local settings.
            IFS= read -r pinfold_git <"$pinfold_root/.git"
            pinfold_git=${pinfold_git#gitdir: } && pinfold_git=${pinfold_git%[[:cntrl:]]}
            case $pinfold_git in /*) ;; *) pinfold_git=$pinfold_root/$pinfold_git ;; esac
            pinfold_main=${pinfold_git%/.git/worktrees/*}
            set -- "$pinfold_main/.claude/settings.local.json" "$@"
        fi
        [ -e "$pinfold_git/HEAD" ] && break
        case $pinfold_root in */*) pinfold_root=${pinfold_root%/*} ;; *) break ;; esac
    done
    for pinfold_file; do
        shift
        [ -f "$pinfold_file" ] && set -- "$@" "$pinfold_file"
    done
    [ $# != 0 ] && "$pinfold_test" "$@"
}

# Gives the function $1 what `--settings` gave the Claude Code that started in $2 as process $3.
search_flag() {
    pinfold_words='' pinfold_gap='
'
    if [ -r "/proc/$3/cmdline" ]; then
        # `read` drops the NULs between arguments, so `tr` is needed, but only if the flag is there.
        while IFS= read -r pinfold_line || [ -n "$pinfold_line" ]; do
            case $pinfold_line in *--settings*) pinfold_words=yes ;; esac
        done <"/proc/$3/cmdline"
        [ -n "$pinfold_words" ] || return 1
        pinfold_words=$(PATH=/usr/bin:/bin tr '\n\000' ' \n' <"/proc/$3/cmdline") || return 0
    else
        [ -d /proc/self ] && return 1
        pinfold_gap=' ' pinfold_words=$(/bin/ps -ww -o args= -p "$3") || return 0
    fi
    while :; do
        case $pinfold_words in *"$pinfold_gap"--settings[="$pinfold_gap"]*) ;; *) return 1 ;; esac
        pinfold_words=${pinfold_words#*"$pinfold_gap"--settings[="$pinfold_gap"]}
        pinfold_file=${pinfold_words%%"$pinfold_gap"*}
        case $pinfold_file in /*) ;; *) pinfold_file=$2/$pinfold_file ;; esac
        if [ -f "$pinfold_file" ]; then
            "$1" "$pinfold_file" && return
            continue
        fi
        case $pinfold_words in
        *'"pinfold"'* | *\\u00[4-7]*) printf %s "$pinfold_words" | "$1" /dev/stdin && return ;;
        \{*) ;;
        *) [ "$pinfold_gap" = ' ' ] && return ;; # `ps` may have cut a path at its space.
        esac
    done
}

# Whether any of these files may have a "pinfold" key. One whose own first key is "source" is only
# the plugin's marketplace. JSON can spell a letter as an escape, and a plist can be binary.
has_key() {
    for pinfold_file; do
        [ -r "$pinfold_file" ] || return 0
        case $pinfold_file in
        *.plist) if /usr/bin/grep -q pinfold "$pinfold_file"; then return; else continue; fi ;;
        esac
        pinfold_seen=
        while IFS= read -r pinfold_line || [ -n "$pinfold_line" ]; do
            while :; do
                case $pinfold_seen:$pinfold_line in
                *\\u00[4-7]*) return 0 ;;
                :*'"pinfold"'*) pinfold_seen=yes pinfold_line=${pinfold_line#*\"pinfold\"} ;;
                yes:*\"*) case ${pinfold_line#*\"} in source\"*) pinfold_seen= ;; *) return 0 ;; esac ;;
                *) break ;;
                esac
            done
        done <"$pinfold_file"
        [ -z "$pinfold_seen" ] || return 0
    done
    return 1
}

# Sets $pinfold_data, and fails if the project has surely not opted in. $1 is `start` for a new session.
may_be_opted_in() {
    pinfold_data=${CLAUDE_CODE_SHELL_PREFIX%/entry} pinfold_start=${CLAUDE_PROJECT_DIR:-$PWD}
    case $pinfold_data in /*/pinfold) [ -f "$pinfold_data/runtime.sh" ] && return ;; esac
    pinfold_data=$HOME/.local/share/pinfold
    case $XDG_DATA_HOME in /*) pinfold_data=$XDG_DATA_HOME/pinfold ;; esac

    # The environment scrub hides CLAUDE_CONFIG_DIR, but the plugin's data folder is inside it.
    pinfold_config=${CLAUDE_CONFIG_DIR:-${CLAUDE_PLUGIN_DATA%/plugins/data/*}}
    search_files has_key "$pinfold_start" "${pinfold_config:-$HOME/.claude}" && return
    # A ticket needs no settings, and a project that is listed as enabled may have lost its own.
    [ -e "$pinfold_git/pinfold-ticket" ] && return
    [ -e "$pinfold_data/private/tickets${pinfold_root:-$pinfold_start}/pinfold-ticket" ] && return
    [ -f "$pinfold_data/private/enabled" ] && while IFS= read -r pinfold_line; do
        case $pinfold_line in "$pinfold_start" | "$pinfold_root" | "$pinfold_main") return 0 ;; esac
    done <"$pinfold_data/private/enabled"

    # On macOS it takes `ps` to read the flag, so a no is remembered, in one of a hundred files.
    pinfold_pid=${CLAUDE_PID:-$PPID} pinfold_no="${CLAUDE_PID:-$PPID} $CLAUDE_CODE_SESSION_ID"
    if [ -d /proc/self ] || [ -z "$CLAUDE_PLUGIN_DATA" ] || [ -z "$CLAUDE_CODE_SESSION_ID" ]; then
        search_flag has_key "$pinfold_start" "$pinfold_pid"
        return
    fi
    pinfold_memo=$CLAUDE_PLUGIN_DATA/no-flag-$((pinfold_pid % 100))
    [ "$1" != start ] && [ -f "$pinfold_memo" ] && read -r pinfold_line <"$pinfold_memo" &&
        [ "$pinfold_line" = "$pinfold_no" ] && return 1
    search_flag has_key "$pinfold_start" "$pinfold_pid" && pinfold_no=
    echo "$pinfold_no" 2>/dev/null >"$pinfold_memo"
    [ -z "$pinfold_no" ]
}
