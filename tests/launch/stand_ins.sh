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

# $WORLD/plan has a line for each attempt, with a word for each process: a status, `hold` (until
# SIGTERM), `killed`, or `saves` (a new checkpoint, and then 75). The last line repeats.
clozejax() {
    local rank=${RANK:-0} word previous='' attempt=0 plan actions action
    case $1 in
        plan) check "$@" ;;
        doctor) exit "$(cat "$WORLD/doctor" 2>/dev/null || echo 0)" ;;
    esac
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
        saves) echo $((attempt + 1)) >"$WORLD/step" && exit 75 ;;
        *) exit "$action" ;;
    esac
    exit 1
}

# The real check if $REAL_PYTHON is set. Otherwise $WORLD/step is that of the newest checkpoint.
check() {
    [[ $JAX_PLATFORMS == cpu ]] || exit 1
    [[ ! ${REAL_PYTHON:-} ]] || exec "$REAL_PYTHON" -m clozejax.main "$@"
    echo "{\"batch_size\": 8, \"step\": $(cat "$WORLD/step" 2>/dev/null || echo 0)}"
    exit 0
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

# Keeps the task, and its workdir as it is now.
sky() {
    local task=${*: -1}
    cp "$task" "$WORLD/task.yaml" && cp -R "${task%/*}/upload" "$WORLD/upload"
}

nvidia-smi() { cat "$WORLD/gpus" 2>/dev/null; }
python3() { mkdir -p tools/bin && ln -s "$WORLD/bin/uv" tools/bin/uv; }

uv() {
    [[ ! -e $WORLD/refuse-install && -f pyproject.toml ]] &&
        mkdir -p venv/bin && ln -sf "$WORLD/bin/clozejax" "$WORLD/bin/python" venv/bin/
}

# In the place of clozejax.tools.restarts.
python() { cat "$WORLD/fruitless" 2>/dev/null || echo 0; }

record "$me" "$@"
if [[ $me =~ ^(sbatch|sky)$ && -e $WORLD/refuse-job ]]; then exit 1; fi
"$me" "$@"
