#!/usr/bin/env bash
# Stands in for whichever program it is linked as. All state is in the folder $WORLD.
set -u
me=${0##*/}

# Keeps the arguments in a file whose name sorts by time.
record() {
    local file=$WORLD/calls/$1.${EPOCHREALTIME//[.,]/}.$$
    shift
    printf '%s\0' "$@" >"$file"
}

# option NAME ARGUMENT... prints the value of --NAME=VALUE.
option() {
    local name=$1 word
    shift
    for word in "$@"; do
        if [[ $word == "--$name="* ]]; then printf %s "${word#*=}"; fi
    done
}

# $WORLD/plan has a line for each attempt, with a word for each process: a status, `hold` (until
# SIGTERM), `killed`, or `taken` or `deleted` (which befall its machine). The last line repeats.
clozejax() {
    local rank=${RANK:-0} word previous='' attempt=0 plan actions action
    for word in "$@"; do
        if [[ $previous == --process-id ]]; then rank=$word; fi
        previous=$word
    done
    while [[ -e $WORLD/started/$attempt.$rank ]]; do attempt=$((attempt + 1)); done
    mapfile -t plan <"$WORLD/plan"
    read -r -a actions <<<"${plan[attempt]:-${plan[-1]}}"
    action=${actions[rank]:-${actions[-1]}}
    trap ': >"$WORLD/saved/$attempt.$rank"; exit 75' TERM
    echo "hello from $rank"
    printf '%s\0' "${CUDA_VISIBLE_DEVICES:-cpu ${JAX_NUM_CPU_DEVICES:-}}" "$PWD" "$@" \
        >"$WORLD/started/$attempt.$rank"
    case $action in
        hold) while ((SECONDS < 20)); do sleep 0.02; done ;;
        killed) kill -KILL $$ ;;
        taken) echo "$HALTED" >"$MACHINE" ;;
        deleted) rm "$MACHINE" ;;
        *) exit "$action" ;;
    esac
    exit 1
}

sbatch() {
    cat >"$WORLD/job.sh"
    echo '42;cluster'
}

srun() {
    local rank pid pids=() status highest=0
    while [[ $1 == --* ]]; do shift; done
    trap 'kill -KILL "${pids[@]}"; exit 137' TERM
    for rank in 0 1; do
        # shellcheck disable=SC2016
        RANK=$rank bash -c 'echo $$ >"$WORLD/task.$RANK"; exec "$@"' task "$@" &
        pids+=($!)
    done
    for pid in "${pids[@]}"; do
        wait "$pid"
        status=$?
        highest=$((status > highest ? status : highest))
    done
    exit "$highest"
}

scancel() { [[ $* == '--signal=TERM 42' ]] && kill -TERM "$(<"$WORLD/task.0")" "$(<"$WORLD/task.1")"; }
scontrol() { [[ $* == 'requeue 42' ]] && : >"$WORLD/requeued"; }

# A machine is a file in $WORLD/cloud that holds its state, and a home folder for each worker.
need_running() { [[ -f $MACHINE && $(<"$MACHINE") =~ RUNNING|ACTIVE ]] || exit 1; }

home_of() {
    [[ -d $WORLD/homes/$1 ]] || mkdir -p "$WORLD/homes/$1"
    cd "$WORLD/homes/$1" || exit 1
}

remote() (
    home_of "$1"
    if [[ $2 == *machine_run* ]] && rm "$WORLD/drop" 2>/dev/null; then
        bash -c "$2" >/dev/null 2>&1 &
        until [[ -s $WORLD/started/0.${RANK:-0} ]]; do sleep 0.01; done
        kill $!
        exit 255
    fi
    exec bash -c "$2"
)

# As gcloud does for a slice: each worker's command is tried again when its connection drops, and
# the status is that of the first worker that fails.
on_workers() {
    local rank pid pids=() status first=0
    for rank in 0 1; do
        (
            export RANK=$rank
            remote "$1-$rank" "$2"
            status=$?
            ((status == 255)) || exit "$status"
            remote "$1-$rank" "$2"
        ) &
        pids+=($!)
    done
    for pid in "${pids[@]}"; do
        wait "$pid"
        status=$?
        ((first)) || first=$status
    done
    return "$first"
}

gcloud() {
    local word words=() file
    for word in "$@"; do [[ $word == --* ]] || words+=("$word"); done
    if [[ $(option worker "$@") == all && ! -e ${SSH_AUTH_SOCK:-}/key ]]; then exit 1; fi
    export MACHINE HALTED=TERMINATED
    case ${words[*]:1} in
        'instances list' | 'tpus queued-resources list')
            for file in "$WORLD"/cloud/*; do
                [[ -f $file ]] || continue
                printf '%s\t%s\t127.0.0.1\n' "${file##*/}" "$(<"$file")"
                if [[ $(<"$file") == WAITING_FOR_RESOURCES && ! -e $WORLD/queue ]]; then
                    echo ACTIVE >"$file"
                fi
            done
            ;;
        'instances create '* | 'instances start '*)
            ! rm "$WORLD/refuse-${words[2]}" 2>/dev/null || exit 1
            for word in "${words[@]:3}"; do
                if [[ ${words[2]} == create ]]; then
                    [[ ! -e $WORLD/cloud/$word ]] && rm -rf "$WORLD/homes/$word" || exit 1
                fi
                echo RUNNING >"$WORLD/cloud/$word"
            done
            ;;
        'instances delete '* | 'tpus queued-resources delete '*)
            for word in "${words[@]:3}"; do rm -rf "$WORLD/cloud/$word" "$WORLD/homes/$word"*; done
            ;;
        'tpus queued-resources create '*)
            [[ ! -e $WORLD/cloud/${words[4]} ]] || exit 1
            echo WAITING_FOR_RESOURCES >"$WORLD/cloud/${words[4]}"
            ;;
        'scp '*)
            MACHINE=$WORLD/cloud/${words[3]%:} && need_running
            home_of "${words[3]%:}" && cp "${words[2]}" .
            ;;
        'ssh '*)
            MACHINE=$WORLD/cloud/${words[2]} && need_running
            remote "${words[2]}" "$(option command "$@")"
            ;;
        'tpus tpu-vm scp '*)
            MACHINE=$WORLD/cloud/${words[5]%:} && need_running
            [[ $(option worker "$@") == all ]] || exit 1
            for word in 0 1; do home_of "${words[5]%:}-$word" && cp "${words[4]}" .; done
            ;;
        'tpus tpu-vm ssh '*)
            MACHINE=$WORLD/cloud/${words[4]} && need_running
            HALTED=SUSPENDED
            [[ $(option worker "$@") == all ]] && on_workers "${words[4]}" "$(option command "$@")"
            ;;
        *) exit 2 ;;
    esac
}

# An agent is a folder, which may hold a key.
ssh-agent() { mkdir "$WORLD/agent.$$" && SSH_AUTH_SOCK=$WORLD/agent.$$ exec "$@"; }
ssh-keygen() { : >"${*: -1}"; }

ssh-add() {
    [[ -d ${SSH_AUTH_SOCK:-} ]] || exit 2
    if [[ $1 == -q && ! -e $WORLD/refuse-key ]]; then cp "$2" "$SSH_AUTH_SOCK/key"; fi
    [[ -e $SSH_AUTH_SOCK/key ]]
}

sudo() { if [[ $* == 'modprobe nvidia' ]]; then : >driver; fi; }
nvidia-smi() { [[ -e driver ]] || cat "$WORLD/gpus" 2>/dev/null; }
python3() { mkdir -p "$3/bin" && ln -s "$WORLD/bin/pip" "$3/bin/pip"; }
pip() { ln -s "$WORLD/bin/uv" "${0%/*}/uv"; }

uv() {
    [[ ! -e $WORLD/refuse-install && -f source/pyproject.toml ]] &&
        mkdir -p venv/bin && ln -sf "$WORLD/bin/clozejax" venv/bin/clozejax
}

record "$me" "$@"
if [[ $me == sbatch && -e $WORLD/refuse-job ]]; then exit 1; fi
"$me" "$@"
