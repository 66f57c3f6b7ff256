# shellcheck shell=bash disable=SC2034  # The scripts read what seems unused here.
# Sourced by the launch scripts: options, quoting, the check of a run, and restarts.
#
# It keeps to bash 3.2, where an empty array counts as unset; hence ${array[@]+"${array[@]}"}.
# There is no `set -e`, because a failing command is the usual thing to handle here.
set -uo pipefail

FAILED=1 BAD_INPUT=2 STOPPED=75

config='' workdir='' restarts=10 dry_run=''
training=()     # clozejax's arguments
passed_flags=() # what follows `--`
variables=()    # each --env

say() { printf '%s\n' "${0##*/}: $*" >&2; }

refuse() {
    say "$* (see --help)"
    exit "$BAD_INPUT"
}

# Prints its arguments as one line that a shell reads back as the same words.
quote() {
    local word line='' apostrophe="'\\''"
    for word in "$@"; do
        case $word in
            '' | *[!A-Za-z0-9_./:=@,+%-]*)
                word=${word//\'/$apostrophe}
                word="'$word'"
                ;;
        esac
        line="$line $word"
    done
    printf '%s\n' "${line# }"
}

# ---- Options

show_help() {
    cat <<HELP
Usage: launch/${0##*/} --config CONFIG --workdir DIR [OPTION...] [--config.KEY=VALUE...]

$(describe)
  --restarts N            how often in a row to restart without a new checkpoint ($restarts)
  --dry-run               check the run, print what would start, and start nothing
  --help                  print this

CLOZEJAX names the program to run in place of clozejax. See docs/clusters.md.
HELP
}

# read_options VALUED SWITCHES ARGUMENT...
# The first two list the script's own options. --gpu-type sets $gpu_type. Only --env may be repeated.
read_options() {
    local valued=" --config --workdir --restarts $1 " switches=" --dry-run $2 "
    local word option variable value overrides=()
    shift 2
    for word in "$@"; do
        case $word in
            --) break ;;
            -h | --help) show_help && exit 0 ;;
        esac
    done
    while (($#)); do
        word=$1 option=${1%%=*}
        shift
        variable=${option#--}
        variable=${variable//-/_}
        if [[ $word == -- ]]; then
            [[ $switches == *" -- "* ]] || refuse "This script takes nothing after --"
            passed_flags=("$@")
            break
        elif [[ $word == --config.?* ]]; then
            if [[ $word != *=* && ${1---} != --* ]]; then
                word="$word=$1"
                shift
            fi
            overrides+=("$word")
        elif [[ $word != *" "* && $switches == *" $word "* ]]; then
            printf -v "$variable" 1
        elif [[ $option != *" "* && $valued == *" $option "* ]]; then
            value=''
            if [[ $word == *=* ]]; then
                value=${word#*=}
            elif [[ ${1---} != --* ]]; then
                value=$1
                shift
            fi
            [[ $value ]] || refuse "$option needs a value"
            if [[ $option == --env ]]; then
                variables+=("$value")
            else
                printf -v "$variable" %s "$value"
            fi
        else
            refuse "There is no option $word"
        fi
    done
    [[ $config ]] || refuse "--config is required"
    [[ $workdir ]] || refuse "--workdir is required"
    need_number --restarts "$restarts" 0
    training=(--config "$config" --workdir "$workdir" ${overrides[@]+"${overrides[@]}"})
}

# need_number OPTION VALUE LEAST [MOST]
need_number() {
    local digits='^(0|[1-9][0-9]{0,8})$'
    if ! [[ $2 =~ $digits ]] || (($2 < $3 || $2 > ${4:-$2})); then
        refuse "$1 must be a whole number from $3${4:+ to $4}, not '$2'"
    fi
}

need_program() {
    command -v "$1" >/dev/null || refuse "Cannot find $1. $2"
}

# Sets $program to the clozejax of this machine.
find_clozejax() {
    program=${CLOZEJAX:-clozejax}
    need_program "$program" "Activate its environment, or set CLOZEJAX"
    program=$(command -v "$program")
}

# rendezvous HOST:PORT COUNT INDEX sets $joining to the arguments that place one process in a run.
rendezvous() {
    joining=()
    if (($2 > 1)); then joining=(--coordinator "$1" --num-processes "$2" --process-id "$3"); fi
}

# ---- The check, before anything is started

# check_run [--devices N] exits unless $program accepts the config and the mesh. Otherwise it sets
# $newest to the step of the workdir's newest checkpoint.
check_run() {
    local status
    newest=$(checkpoint_step "$@")
    status=$?
    ((status == 0)) || { say "Nothing was started." && exit "$status"; }
}

# Prints the step of the newest checkpoint, or 0, and fails if the run could not start. Without the
# variable, a config file that calls JAX would take this machine's accelerators.
checkpoint_step() {
    local checked step='"step": ([0-9]+)'
    checked=$(JAX_PLATFORMS=cpu "$program" plan "${training[@]}" --check --json "$@" </dev/null) ||
        return
    if [[ $checked =~ $step ]]; then echo "${BASH_REMATCH[1]}"; else echo 0; fi
}

# ---- Signals and restarts

stopping='' interrupted=''
newest=0     # the step of the newest checkpoint that has been seen
progressed=0 # the number of the first attempt that began with it

# Makes Ctrl-C and SIGTERM set $stopping, and run the command $1 if there is one.
catch_stop() {
    # shellcheck disable=SC2064  # $1 is meant to be expanded now.
    trap "stopping=1 interrupted=1; ${1:-}" INT TERM
}

# Waits for every process, through any signal, and returns the highest status. So one that was
# killed outweighs the survivors that failed because of it.
await() {
    local pid status highest=0
    for pid in "$@"; do
        interrupted=1
        while [[ $interrupted ]]; do
            interrupted=''
            wait "$pid"
            status=$?
        done
        if ((status > highest)); then highest=$status; fi
    done
    return "$highest"
}

# Looks for a new checkpoint before the attempt numbered $1. An unreadable workdir counts as none.
note_progress() {
    local step
    if step=$(checkpoint_step) && ((step > newest)); then newest=$step progressed=$1; fi
}

# should_restart STATUS ATTEMPT decides, and says why. Attempts are numbered from 0.
should_restart() {
    local fruitless
    if (($1 > BAD_INPUT)) && [[ ! $stopping ]]; then note_progress $(($2 + 1)); fi
    fruitless=$(($2 + 1 - progressed))
    if (($1 == 0)); then
        say "The run is done."
    elif [[ $stopping ]]; then
        say "Stopped on request, with status $1. The same command resumes the run."
    elif (($1 <= BAD_INPUT)); then
        say "The run ended with status $1, which a restart would not mend."
    elif ((fruitless > restarts)); then
        say "The run ended with status $1 and no new checkpoint. Its $restarts restarts are used up."
    elif ((fruitless)); then
        say "The run ended with status $1 and no new checkpoint. Restart $fruitless of $restarts."
        return 0
    else
        say "The run ended with status $1, and restarts from step $newest."
        return 0
    fi
    return 1
}
