#!/usr/bin/env bash
# shellcheck source=launch/cloud.sh
source "$(dirname "$0")/cloud.sh" || exit 1

gpus_per_machine=8 gpu_type=V100 machine_type='' disk_size=200 port=8476 extras=cuda12,tfds

describe() {
    cat <<HELP
Submits a SkyPilot managed job that trains this clone on GPU machines, with one process on each.
DIR must be a gs:// path. SkyPilot restarts the run, and deletes the machines when it ends.

  --zone ZONE             of Google Cloud; this or --infra is required
  --infra PLACE           any of SkyPilot's: gcp, aws/us-east-1, k8s/CONTEXT
  --machines N            ($machines)
  --gpus-per-machine N    ($gpus_per_machine)
  --gpu-type TYPE         SkyPilot's name or Google's: H100, nvidia-tesla-t4 ($gpu_type)
  --machine-type TYPE     (SkyPilot's choice); Google's A and G series come with their GPUs,
                          and ignore the two options above
  --disk-size GB          ($disk_size)
  --port PORT             the machines meet at this one and the next ($port)
$(describe_cloud)
HELP
}

# Prints how many GPUs come with --machine-type, or nothing if they are chosen apart from it.
built_in_gpus() {
    local count=${machine_type##*-}
    case $machine_type in
        a[0-9]*-*gpu-*[0-9]g) echo "${count%g}" ;;
        g2-standard-96 | g4-standard-384) echo 8 ;;
        g2-standard-48 | g4-standard-192) echo 4 ;;
        g2-standard-24 | g4-standard-96) echo 2 ;;
        g2-standard-* | g4-standard-48) echo 1 ;;
    esac
}

# Prints SkyPilot's name for --gpu-type: V100 for nvidia-tesla-v100, and H100 for nvidia-h100-80gb.
gpu_name() {
    local gpu=${gpu_type#nvidia-}
    case $gpu_type in
        nvidia-rtx-pro-6000) echo RTXPRO6000 ;;
        nvidia-h[0-9]*gb) tr '[:lower:]' '[:upper:]' <<<"${gpu%-*}" ;;
        nvidia-*) tr '[:lower:]' '[:upper:]' <<<"${gpu#tesla-}" ;;
        *) echo "$gpu_type" ;;
    esac
}

# No image is named: SkyPilot picks one by the GPU, with the proprietary driver that a V100 needs.
resources() {
    if [[ $machine_type ]]; then echo "  instance_type: $(yaml_string "$machine_type")"; fi
    [[ $built_in ]] || echo "  accelerators: $(yaml_string "$(gpu_name):$gpus_per_machine")"
}

# Google's machines reach their full bandwidth only through gVNIC.
settings() {
    if [[ $infra == [Gg][Cc][Pp] || $infra == [Gg][Cc][Pp]/* ]]; then
        printf '%s\n' config: '  gcp:' '    enable_gvnic: true'
    fi
}

read_options "$CLOUD_OPTIONS --infra --machines --gpus-per-machine --gpu-type --machine-type --port" \
    "$CLOUD_SWITCHES" "$@"
built_in=$(built_in_gpus)
need_number --machines "$machines" 1
need_number --gpus-per-machine "${built_in:-$gpus_per_machine}" 1
need_number --port "$port" 1 65534
[[ $zone$infra ]] || refuse "--zone is required, or --infra"
[[ ! $zone || ! $infra ]] || refuse "--zone and --infra both name a place: give one"
check_cloud_options
submit "$port" $((machines * ${built_in:-$gpus_per_machine}))
