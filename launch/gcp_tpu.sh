#!/usr/bin/env bash
# shellcheck source=launch/cloud.sh
source "$(dirname "$0")/cloud.sh" || exit 1

accelerator_type=v5litepod-16 runtime_version='' extras=tpu,tfds

describe() {
    cat <<HELP
Submits a SkyPilot managed job that asks for a Google Cloud TPU slice, and trains this clone on it.
DIR must be a gs:// path. SkyPilot restarts the run, and deletes the slice when it ends.

  --zone ZONE             required
  --accelerator-type TYPE ($accelerator_type)
  --runtime-version NAME  (the one that suits the type, from v2 to v6e)
  --disk-size GB          goes into the task, but SkyPilot 0.14.3 does not apply it to a TPU
$(describe_cloud)
HELP
}

# A slice is one node to SkyPilot, which runs the task on each of its workers. It is not a
# queued resource: SkyPilot never deletes those, so one could start to bill after the job has ended.
resources() {
    cat <<TASK
  accelerators: "tpu-$accelerator_type"
  accelerator_args:
    runtime_version: $(yaml_string "$runtime_version")
TASK
}

read_options "$CLOUD_OPTIONS --accelerator-type --runtime-version" "$CLOUD_SWITCHES" "$@"
[[ $zone ]] || refuse "--zone is required"
legal_type='^[a-z][a-z0-9]*-([1-9][0-9]{0,5})$'
[[ $accelerator_type =~ $legal_type ]] ||
    refuse "--accelerator-type must look like v5litepod-16, not '$accelerator_type'"
# The number in a type counts cores. On a v4 or a v5p, JAX makes one device of a chip's two.
cores=${BASH_REMATCH[1]}
case $accelerator_type in
    v[23]-*) devices=$cores usual_runtime=tpu-ubuntu2204-base ;;
    v4-*) devices=$((cores / 2)) usual_runtime=tpu-ubuntu2204-base ;;
    v5litepod-*) devices=$cores usual_runtime=v2-alpha-tpuv5-lite ;;
    v5p-*) devices=$((cores / 2)) usual_runtime=v2-alpha-tpuv5 ;;
    v6e-*) devices=$cores usual_runtime=v2-alpha-tpuv6e ;;
    *) devices='' usual_runtime='' ;;
esac
: "${runtime_version:=$usual_runtime}"
[[ $runtime_version ]] ||
    refuse "--runtime-version is required for --accelerator-type $accelerator_type"
check_cloud_options
[[ $devices ]] || say "Warning: the mesh is not checked against a $accelerator_type's devices."
[[ ! $disk_size ]] || say "Warning: SkyPilot 0.14.3 does not apply --disk-size to a TPU's workers."
submit detect "$devices"
