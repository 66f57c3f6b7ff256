#!/usr/bin/env bash
# What the task of cloud.sh runs on each machine, in the folder where the clone is unpacked.
#
#   node.sh setup EXTRAS TIME
#   node.sh run JOB RESTARTS MEETING PROGRAM --config CONFIG --workdir DIR [--config.KEY=VALUE...]
#
# MEETING is a port of the first machine, or `detect` on a TPU slice, where JAX finds the others.
# shellcheck source=launch/supervisor.sh
source "$(dirname "$0")/supervisor.sh" || exit 1

# The newest Python that .ci/run tests. The release of uv decides its patch release.
PYTHON_VERSION=3.14 UV_VERSION=0.14.0
pid=''

# constraints.txt pins few of the packages for this Python, and not JAX. Leaving out whatever was
# published after the launch gives a machine that is set up a week later the same releases.
install_clone() {
    python3 -m pip install --quiet --upgrade --target tools "uv==$UV_VERSION" &&
        tools/bin/uv venv --quiet --clear --no-project --python "$PYTHON_VERSION" venv &&
        tools/bin/uv pip install --quiet --python venv --constraint constraints.txt \
            --exclude-newer "$2" ".[$1]"
}

# SkyPilot ends a job whose setup fails, and every restart installs anew on every machine.
setup() {
    local seconds
    for seconds in 10 60 180; do
        install_clone "$@" && return
        say "The installation failed. Trying again in $seconds s."
        sleep "$seconds"
    done
    install_clone "$@"
}

# SkyPilot restarts without limit, so the first machine ends a job that gets nowhere.
count_restart() {
    local fruitless
    fruitless=$(venv/bin/python -m clozejax.tools.restarts "$1" "$2") || return
    if ((fruitless > restarts)); then
        say "The job restarted with no new checkpoint. Its $restarts restarts are used up."
        return "$FAILED"
    fi
    if ((fruitless)); then say "No new checkpoint. Restart $fruitless of $restarts."; fi
}

stop_process() { [[ ! $pid ]] || kill -TERM "$pid" 2>/dev/null; }

# together OFFSET ARGUMENT... runs $program as this machine's part of the cluster, and exits unless
# that succeeds. Each call has its own port, so that nobody joins the coordinator of the one before.
together() {
    local status
    if [[ $meeting == detect ]]; then
        joining=(--distributed)
    else
        rendezvous "${SKYPILOT_NODE_IPS%%$'\n'*}:$((meeting + $1))" \
            "$SKYPILOT_NUM_NODES" "$SKYPILOT_NODE_RANK"
    fi
    [[ ! $stopping ]] || exit "$STOPPED"
    "$program" "${@:2}" ${joining[@]+"${joining[@]}"} </dev/null &
    pid=$!
    if [[ $stopping ]]; then stop_process; fi
    await "$pid"
    status=$? pid=''
    # A process that was killed, or that JAX aborted when another vanished, asks for a restart too.
    if ((status > BAD_INPUT)); then
        say "clozejax ended with status $status, so the job restarts."
        exit "$STOPPED"
    fi
    ((status == 0)) || exit "$status"
}

run() {
    local job=$1 meeting=$3 program=$4
    restarts=$2 training=("${@:5}") workdir=$8
    command -v "$program" >/dev/null || { say "There is no $program here." && exit "$FAILED"; }
    catch_stop stop_process
    if ((SKYPILOT_NODE_RANK == 0)) && ! count_restart "$workdir" "$job"; then
        [[ $stopping ]] || exit "$FAILED"
    fi
    together 1 doctor --workdir "$workdir"
    together 0 "${training[@]}"
}

case ${1:-} in
    setup) setup "${@:2}" ;;
    run) run "${@:2}" ;;
    *) say "This is for the machines. Run gcp_gpu.sh or gcp_tpu.sh." && exit "$BAD_INPUT" ;;
esac
