#!/usr/bin/env bash
# shellcheck source=launch/supervisor.sh
source "$(dirname "$0")/supervisor.sh" || exit 1

processes='' cpu_devices='' port='' restarts=3 pause=5
pids=()

describe() {
    cat <<HELP
Trains with several processes on this machine, which meet on loopback. They share its GPUs (those
in CUDA_VISIBLE_DEVICES, if it is set) equally. Without GPUs they use virtual CPU devices.

  --processes N           (one for each GPU, or 2 on the CPU)
  --cpu-devices N         use the CPU, with N virtual devices in each process (1)
  --port PORT             where process 0 listens (a random one)
  --pause SECONDS         before a restart ($pause)
HELP
}

list_gpus() {
    if [[ $cpu_devices || ${JAX_PLATFORMS:-} == cpu || ${CUDA_VISIBLE_DEVICES:-} == -1 ]]; then
        return
    elif [[ ${CUDA_VISIBLE_DEVICES+set} ]]; then
        printf %s "$CUDA_VISIBLE_DEVICES"
    else
        nvidia-smi --query-gpu=index --format=csv,noheader 2>/dev/null | grep -x '[0-9][0-9]*' |
            paste -s -d , -
    fi
}

# Sets $devices to the environment that gives process $1 its share.
share_devices() {
    local each=$((${#gpus[@]} / processes)) share
    if ((each)); then
        share=$(printf '%s,' "${gpus[@]:$(($1 * each)):$each}")
        devices=("CUDA_VISIBLE_DEVICES=${share%,}")
    else
        devices=(JAX_PLATFORMS=cpu "JAX_NUM_CPU_DEVICES=${cpu_devices:-1}")
    fi
}

stop_processes() { kill -TERM ${pids[@]+"${pids[@]}"} 2>/dev/null; }

attempt() {
    # Below the ports that systems hand out by themselves.
    local index command status address=127.0.0.1:${port:-$((20000 + RANDOM % 10000))}
    for ((index = 0; index < processes; index++)); do
        share_devices "$index"
        rendezvous "$address" "$processes" "$index"
        command=(env "${devices[@]}" "$program" "${training[@]}" ${joining[@]+"${joining[@]}"})
        if [[ $dry_run ]]; then
            quote "${command[@]}"
        else
            "${command[@]}" </dev/null &
            pids+=($!)
        fi
    done
    if [[ $stopping ]]; then stop_processes; fi
    await ${pids[@]+"${pids[@]}"}
    status=$?
    pids=()
    return "$status"
}

# Sleeps for --pause seconds. Fails, at once, if the run is to stop.
rest() {
    local end=$((SECONDS + pause))
    while [[ ! $stopping ]] && ((SECONDS < end)); do sleep 0.2; done
    [[ ! $stopping ]]
}

read_options '--processes --cpu-devices --port --pause' '' "$@"
IFS=', ' read -r -a gpus <<<"$(list_gpus)"
: "${processes:=$((${#gpus[@]} ? ${#gpus[@]} : 2))}"
need_number --processes "$processes" 1
need_number --cpu-devices "${cpu_devices:-1}" 1
need_number --pause "$pause" 0
need_number --port "${port:-1}" 1 65535
((${#gpus[@]} % processes == 0)) ||
    refuse "${#gpus[@]} GPUs cannot be shared equally by --processes $processes"
find_clozejax
check_run --devices $((${#gpus[@]} ? ${#gpus[@]} : processes * ${cpu_devices:-1}))

say "To save and stop, press Ctrl-C or run: kill $$"
say "To tear down, stop it: it makes nothing but the workdir, $workdir"
catch_stop stop_processes
for ((restarted = 0; ; restarted++)); do
    attempt
    status=$?
    [[ ! $dry_run ]] || exit 0
    should_restart "$status" "$restarted" || exit "$status"
    rest || exit "$STOPPED"
done
