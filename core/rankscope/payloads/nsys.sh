# Rankscope's wrapper for Nsight Systems: sh nsys.sh wrap FOLDER TRACE CUDA_MEMORY_USAGE COMMAND...
#
#   wrap (this script) -> nsys launch -> keep (this script) -> the command
#
# nsys is trusted with neither signals nor the exit code: `wrap` signals the command itself, and `keep` notes how it
# ended. Every variable starts with rs_, since one that the job exports under the same name would be overwritten.
#
# Files in FOLDER, shared with the sidecar:
#   launch    STATE TRACE CUDA_MEMORY_USAGE RANK WORLD_SIZE; the state is ready, missing, refused, notmp or died
#   request   from the sidecar: ID SECONDS GPU_METRICS NIC_METRICS CPU_SAMPLING EXPORT_MEMORY_KIB EXPORT_DISK_KIB
#   ID.stop   from the sidecar: end the window now
#   ID.started, ID.closed, ID.done, ID.log, ID.no-metrics, ID.nsys-rep, ID.exported and ID.sqlite are the answers
rs_role=$1 rs_folder=$2
rs_own=$rs_folder/wrapper
rs_signals='HUP INT QUIT TERM USR1 USR2'
shift 2

if [ "$rs_role" = keep ]; then
    rs_wrapper=$1
    shift
    # Whoever makes this folder runs the command, so it runs once even if nsys starts it very late.
    mkdir "$rs_own/claim" 2>/dev/null || exit 0
    trap : $rs_signals
    if [ -n "${rs_tmpdir+set}" ]; then export TMPDIR="$rs_tmpdir"; else unset TMPDIR; fi
    unset rs_tmpdir
    # Output that went through nsys would end in SIGPIPE when nsys dies.
    if [ "/proc/$$/fd/8" -ef "/proc/$rs_wrapper/fd/8" ]; then
        exec <&7 >&8 2>&9 7<&- 8>&- 9>&-
    elif (: >>"/proc/$rs_wrapper/fd/8" 2>>"/proc/$rs_wrapper/fd/9") 2>/dev/null; then
        exec >>"/proc/$rs_wrapper/fd/8" 2>>"/proc/$rs_wrapper/fd/9"
    fi
    # Renaming needs no room, so a disk that the job has filled cannot lose its exit code.
    mv "$rs_own/keeper" "$rs_own/keeper.$$"
    /bin/sh -c 'mv "$0/command" "$0/command.$$"; exec "$@"' "$rs_own" "$@"
    rs_code=$?
    mv "$rs_own/exit" "$rs_own/exit.$rs_code"
    exit "$rs_code"
fi

rs_trace=$1 rs_memory=$2
shift 2

say() { echo "rankscope: $*" >&2; }

note() (
    umask 022
    printf '%s\n' "$2" >"$rs_folder/.$1" && mv -f "$rs_folder/.$1" "$rs_folder/$1"
)

state() { note launch "$1 $rs_trace $rs_memory ${RANK:--} ${WORLD_SIZE:--}"; }

# Sets rs_found to the number in the name of a file that `keep` renamed.
noted() {
    for rs_found in "$rs_own/$1".*; do
        [ -e "$rs_found" ] && rs_found=${rs_found##*.} && return
    done
    return 1
}

lives() {
    [ -n "$1" ] && { read -r rs_stat <"/proc/$1/stat"; } 2>/dev/null || return 1
    case ${rs_stat##*') '} in Z* | X*) return 1 ;; esac
}

# A trap waits for a command in the foreground, but interrupts `wait`.
nap() {
    sleep "$rs_tick" &
    wait $!
}

# The names of the variables that may hold a credential. Those that only say where one is kept do not count.
secret_variables() {
    rs_words='PASSW(OR)?D|PASSPHRASE|SECRET|TOKEN|KEY|CREDENTIALS?|AUTH|_PASS|_PWD'
    env | grep -iE -e "^[a-z0-9_]*($rs_words)(_[a-z0-9_]*)?=[^/]" -e '^[a-z0-9_]*=.*://[^/]*:.*@' |
        cut -d= -f1 | grep -vE '^GPG_KEY$|_(FILE|PATH|DIR|NAME|PORT.*|HOST)$'
}

# KiB that the container can still use without an OOM kill. The page cache does not count, since it gives way.
spare_memory() {
    rs_spare=$(sed -n 's/^MemAvailable: *\([0-9]*\).*/\1/p' /proc/meminfo)
    rs_own_group=/sys/fs/cgroup$(sed -n 's/^0:://p' /proc/self/cgroup)
    for rs_limit in "$rs_own_group/memory.max" /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes; do
        { read -r rs_left <"$rs_limit"; } 2>/dev/null && [ "$rs_left" != max ] || continue
        while read -r rs_kind rs_bytes; do
            case $rs_kind in anon | shmem | total_rss | total_shmem) rs_left=$((rs_left - rs_bytes)) ;; esac
        done <"${rs_limit%/*}/memory.stat"
        [ $((rs_left / 1024)) -lt "${rs_spare:-0}" ] && rs_spare=$((rs_left / 1024))
    done
    echo "${rs_spare:-0}"
}

# Only nsys can read its report, and only this container has nsys. So it exports here, within the sidecar's caps.
export_tables() {
    if [ "$(spare_memory)" -lt $((2 * $2)) ]; then
        note "$1.exported" memory
        return
    fi
    rs_help=$(nsys export --help 2>&1) rs_flags=
    case $rs_help in *--include-blobs*) rs_flags=--include-blobs=true ;; esac
    case $rs_help in *--tables*)
        set -f
        rs_flags="$rs_flags --tables=CUPTI_ACTIVITY_KIND_.*,NVTX_.*,StringIds,TARGET_INFO_.*,META_DATA_.*,MPI_RANKS" ;;
    esac
    rs_lowly='nice -n 19'
    $rs_lowly true 2>/dev/null || rs_lowly=
    if (
        ulimit -c 0 && ulimit -d "$2" && ulimit -f "$3" || exit
        { echo 1000 >/proc/self/oom_score_adj; } 2>/dev/null
        exec $rs_lowly nsys export --type=sqlite --quiet=true --force-overwrite=true $rs_flags \
            "--output=$rs_out.sqlite" "$rs_out.nsys-rep"
    ) >"$rs_out.log" 2>&1; then
        chmod a+r "$rs_out.sqlite" 2>/dev/null
        note "$1.exported" ''
    else
        rm -f "$rs_out.sqlite"
        note "$1.exported" failed
    fi
}

capture() {
    umask 022
    export TMPDIR="$NSYS_TMPDIR"
    rs_out=$rs_folder/$1
    exec >"$rs_out.log" 2>&1
    rs_help=$(nsys start --help 2>&1)
    rs_flags="--session=$rs_session --output=$rs_out --force-overwrite=true" rs_metrics=
    # A report holds the environment of every process, unless nsys is told to discard it. It reads them from /proc, so
    # starting nsys with fewer variables would not help.
    [ "$RANKSCOPE_NSYS_KEEP_ENVIRONMENT" = 1 ] || case $rs_help in
        *--discard-environment*) rs_flags="$rs_flags --discard-environment=true" ;;
        *) secret_variables && note "$1.done" secrets && return ;;
    esac
    case $rs_help in *--sample*)
        if [ "$5" = true ]; then rs_sample=process-tree; else rs_sample=none; fi
        rs_flags="$rs_flags --sample=$rs_sample --cpuctxsw=$rs_sample" ;;
    esac
    [ "$3" = true ] && case $rs_help in
        *--gpu-metrics-devices*) rs_metrics=--gpu-metrics-devices=all ;;
        *) rs_metrics=--gpu-metrics-device=all ;;
    esac
    [ "$4" = true ] && if printf '%s\n' "$rs_help" | grep -A8 -e --nic-metrics | grep -qw lf; then
        rs_metrics="$rs_metrics --nic-metrics=lf"
    else
        rs_metrics="$rs_metrics --nic-metrics=true"
    fi
    if ! nsys start $rs_flags $rs_metrics; then
        [ -n "$rs_metrics" ] && cp "$rs_out.log" "$rs_out.no-metrics" && nsys start $rs_flags || {
            note "$1.done" start
            return
        }
    fi
    note "$1.started" ''
    # The window is timed here, so that a sidecar that dies cannot leave nsys collecting.
    sleep "$2" &
    rs_timer=$!
    while lives $rs_timer && lives "$rs_command" && [ ! -e "$rs_out.stop" ]; do nap; done
    kill $rs_timer 2>/dev/null
    if lives "$rs_command"; then note "$1.closed" ''; else note "$1.closed" ended; fi
    if nsys stop "--session=$rs_session"; then
        rs_failed=
    elif lives "$rs_command"; then
        rs_failed=stop
    else
        # The session ended with the command, and then it is `nsys launch` that writes the report.
        while lives "$rs_nsys"; do nap; done
        rs_failed=
    fi
    chmod a+r "$rs_out.nsys-rep" 2>/dev/null
    note "$1.done" "$rs_failed"
    [ -z "$rs_failed" ] && [ -n "$7" ] && [ -e "$rs_out.nsys-rep" ] && export_tables "$1" "$6" "$7"
}

if ! command -v nsys >/dev/null 2>&1; then
    say "nsys is not on the PATH, so the command runs without it."
    state missing
    exec "$@"
fi
if ! (rm -rf "$rs_own" "$rs_folder/request" "$rs_folder/launch" && mkdir "$rs_own" "$rs_own/tmp" &&
    : >"$rs_own/keeper" && : >"$rs_own/command" && : >"$rs_own/exit"); then
    say "$rs_folder cannot be written to, so the command runs without nsys."
    exec "$@"
fi

rs_pending= rs_command= rs_keeper= rs_capture= rs_state= rs_turns=0
for rs_signal in $rs_signals; do trap "rs_pending=\"\$rs_pending $rs_signal\"" "$rs_signal"; done
if sleep 0.01 2>/dev/null; then rs_tick=0.2 rs_rate=5; else rs_tick=1 rs_rate=1; fi
rs_session=rankscope-$(date +%s)-$$
export NSYS_TMPDIR="${NSYS_TMPDIR:-$rs_own/tmp}"
# A shell makes a background job ignore INT and QUIT, which the command would inherit.
rs_reset='env --default-signal=INT,QUIT'
$rs_reset true 2>/dev/null || rs_reset=
command exec 7<&0 8>&1 9>&2
# NVIDIA warns that tracing a child that has not called exec can crash or deadlock it.
[ "$RANKSCOPE_NSYS_TRACE_FORKS" = 1 ] && rs_forks=--trace-fork-before-exec=true || rs_forks=
# Some releases know only TMPDIR. `keep` gives the command its own back.
$rs_reset env ${TMPDIR+"rs_tmpdir=$TMPDIR"} "TMPDIR=$NSYS_TMPDIR" nsys launch "--session-new=$rs_session" "--trace=$rs_trace" \
    "--cuda-memory-usage=$rs_memory" $rs_forks --wait=primary /bin/sh "$0" keep "$rs_folder" $$ "$@" <&7 &
rs_nsys=$!

until noted exit; do
    [ -z "$rs_keeper" ] && noted keeper && rs_keeper=$rs_found
    [ -z "$rs_command" ] && noted command && rs_command=$rs_found
    if [ -n "$rs_command" ]; then
        rs_now=$rs_pending rs_pending=
        for rs_signal in $rs_now; do kill -s "$rs_signal" "$rs_command" 2>/dev/null; done
        lives "$rs_keeper" || lives "$rs_command" || break
        if lives $rs_nsys; then rs_now=ready; else rs_now=died; fi
        [ $rs_now = "$rs_state" ] || { state $rs_now && rs_state=$rs_now; }
        if [ -f "$rs_folder/request" ] && ! lives "$rs_capture"; then
            read -r rs_id rs_seconds rs_gpu rs_nic rs_cpu rs_cap rs_room <"$rs_folder/request"
            rm -f "$rs_folder/request"
            capture "$rs_id" "$rs_seconds" "$rs_gpu" "$rs_nic" "$rs_cpu" "$rs_cap" "$rs_room" 7<&- 8>&- 9>&- &
            rs_capture=$!
        fi
    else
        rs_turns=$((rs_turns + 1))
        case $rs_pending in *TERM*) mkdir "$rs_own/claim" 2>/dev/null && { kill $rs_nsys; exit 143; } ;; esac
        if ! lives $rs_nsys || [ $rs_turns -gt $((60 * rs_rate)) ]; then
            if mkdir "$rs_own/claim" 2>/dev/null || [ ! -d "$rs_own/claim" ]; then
                kill $rs_nsys 2>/dev/null
                case $rs_pending in *TERM*) exit 143 ;; esac
                say "nsys did not launch the command, so it runs without nsys."
                if [ -w /tmp ]; then state refused; else state notmp; fi
                exec "$@" 7<&- 8>&- 9>&-
            fi
            [ $rs_turns -gt $((70 * rs_rate)) ] && ! lives "$rs_keeper" && break
        fi
    fi
    nap
done

# The container ends with this script, so a report that is being written gets a moment.
rs_turns=0
while lives "$rs_capture" && [ $((rs_turns += 1)) -le $((20 * rs_rate)) ]; do nap; done
noted exit && exit "$rs_found"
say "The command ended, and its exit code was lost with the process that waited for it."
exit 137
