# shellcheck shell=bash disable=SC2034  # The scripts read what seems unused here.
# Sourced by gcp_gpu.sh and gcp_tpu.sh: writes a SkyPilot task, and submits it as a managed job.
# node.sh is what the task runs on each machine.
#
# A script sets $extras, defines `resources`, which prints its own lines of the task's resources,
# and calls check_cloud_options and then submit. It may redefine `settings`.
# shellcheck source=launch/supervisor.sh
source "$(dirname "${BASH_SOURCE[0]}")/supervisor.sh" || exit 1

CLOUD_OPTIONS='--zone --name --extras --env --disk-size' CLOUD_SWITCHES='--spot --'
ARCHIVE=clozejax.tgz
zone='' infra='' name='' spot='' extras='' disk_size='' machines=1

describe_cloud() {
    cat <<HELP
  --name NAME             of the job (made from the workdir)
  --spot                  use spot machines, which are replaced when they are taken away
  --env NAME=VALUE        set a variable on the machines; may be repeated
  --extras LIST           pip extras to install ($extras)
  -- FLAG...              further flags for sky jobs launch
HELP
}

check_cloud_options() {
    local word legal_name='^[a-z][a-z0-9]*(--?[a-z0-9]+)*$' legal_zone='^[a-z]+-[a-z0-9]+-[a-z0-9]+$'
    local assignment='^[A-Za-z_][A-Za-z0-9_]*='
    [[ $workdir == gs://?* ]] ||
        refuse "--workdir must be a gs:// path, since the machines are deleted with their disks"
    if [[ $zone ]]; then
        [[ $zone =~ $legal_zone ]] || refuse "--zone must look like us-central1-a, not '$zone'"
        infra=gcp/${zone%-*}/$zone
    fi
    [[ $name ]] || name=clozejax-$(printf %s "${workdir%/}" | cksum | awk '{print $1}')
    [[ $name =~ $legal_name ]] ||
        refuse "--name takes lower-case letters, digits and inner hyphens, a letter first"
    [[ ! $disk_size ]] || need_number --disk-size "$disk_size" 50
    for word in ${variables[@]+"${variables[@]}"}; do
        [[ $word =~ $assignment ]] || refuse "--env must look like NAME=VALUE, not '$word'"
    done
    for word in "${training[@]}" ${variables[@]+"${variables[@]}"}; do
        # YAML refuses most control characters, and takes the last three for the end of a line.
        case ${word//[$'\t\n']/} in
            *[[:cntrl:]]* | *$'\xc2\x85'* | *$'\xe2\x80\xa8'* | *$'\xe2\x80\xa9'*)
                refuse "A task cannot hold the control character in $(printf %q "$word")"
                ;;
        esac
    done
    for word in ${passed_flags[@]+"${passed_flags[@]}"}; do
        [[ $word != --async ]] || refuse "--async would return before the code is uploaded"
    done
    for word in "${training[@]}"; do
        case $word in
            *=gs://* | *=tfds:* | *=hf:* | *=python-docs:*) ;;
            --config.data.train=?* | --config.data.valid=?* | --config.init_from=?* | \
                --config.resume_from=?*)
                say "Warning: ${word#*=} is not copied to the machines. Put it under gs://."
                ;;
        esac
    done
    [[ $dry_run ]] || need_program sky "Install SkyPilot: see docs/clusters.md"
    # CLOZEJAX is for the machines, so the check takes the one on the PATH.
    program=clozejax
    need_program "$program" "Activate its environment"
}

# If the config is a file here, sets $config_file and points $training at the machines' copy.
locate_config() {
    local variant=''
    config_file=''
    if [[ -f $config ]]; then
        config_file=$config
    elif [[ -f ${config%:*} ]]; then
        config_file=${config%:*} variant=:${config##*:}
    fi
    if [[ $config_file ]]; then training[1]=config/${config_file##*/}$variant; fi
}

# Prints text as a YAML string in double quotes, on one line.
yaml_string() {
    printf '"%s"' "$(printf '%s\n' "$1" | LC_ALL=C sed -e 's/[\\"]/\\&/g' -e '$!s/$/\\n/' |
        LC_ALL=C tr -d '\n')"
}

# Prints the task's variables. Of two with one name the last counts: YAML allows only one.
environment() {
    local index variable seen=' '
    ((${#variables[@]})) || return 0
    echo envs:
    for ((index = ${#variables[@]} - 1; index >= 0; index--)); do
        variable=${variables[index]%%=*}
        [[ $seen != *" $variable "* ]] || continue
        seen="$seen$variable "
        echo "  \"$variable\": $(yaml_string "${variables[index]#*=}")"
    done
}

# Prints SkyPilot's own settings for the task.
settings() { :; }

# Prints the task. $1 is the folder to upload, and $2 tells node.sh how the machines meet.
#
# SkyPilot restarts a job if any node's status is in recover_on_exit_codes. When one node fails, it
# kills the others and gives them 137, so that code must not be listed: node.sh turns a kill into 75.
# max_restarts_on_errors stays 0, since it would also restart after 1 and 2.
task() {
    local launched setup run
    launched=$(date -u +%Y-%m-%dT%H:%M:%SZ)
    setup=$(quote bash launch/node.sh setup "$extras" "$launched")
    run=$(quote bash launch/node.sh run "$name@$launched" "$restarts" "$2" \
        "${CLOZEJAX:-venv/bin/clozejax}" "${training[@]}")
    cat <<TASK
name: "$name"
num_nodes: $machines
workdir: $(yaml_string "$1")
resources:
  infra: $(yaml_string "$infra")
TASK
    resources
    if [[ $disk_size ]]; then echo "  disk_size: $disk_size"; fi
    if [[ $spot ]]; then echo "  use_spot: true"; fi
    cat <<TASK
  job_recovery:
    recover_on_exit_codes: [$STOPPED]
setup: $(yaml_string "tar -xzf $ARCHIVE && $setup")
run: $(yaml_string "$run")
TASK
    environment
    settings
}

# Packs the code and the config into the folder $1/upload. As one archive they escape SkyPilot's
# rules for ignoring files, and a bucket's for naming them.
pack_clone() {
    mkdir "$1/config" "$1/upload" || return
    if [[ $config_file ]]; then cp -- "$config_file" "$1/config/" || return; fi
    # COPYFILE_DISABLE keeps macOS from adding ._ files.
    COPYFILE_DISABLE=1 tar -czf "$1/upload/$ARCHIVE" --exclude=__pycache__ \
        -C "$clone" pyproject.toml constraints.txt README.md LICENSE clozejax configs launch \
        -C "$1" config
}

# submit MEETING [DEVICES] checks the run and hands it to SkyPilot. See node.sh for MEETING.
submit() {
    local command
    clone=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." >/dev/null && pwd)
    # The check runs the code that the machines will get, whichever release is installed here.
    PYTHONPATH=$clone${PYTHONPATH:+:$PYTHONPATH} check_run ${2:+--devices "$2"}
    locate_config
    staging=STAGING
    if [[ ! $dry_run ]]; then
        # Not in TMPDIR: SkyPilot splits the task's path as a shell would, and expands its workdir.
        staging=$(mktemp -d /tmp/clozejax.XXXXXX) || exit "$FAILED"
        trap 'rm -rf "$staging"' EXIT
    fi
    command=(
        sky jobs launch --yes --detach-run ${passed_flags[@]+"${passed_flags[@]}"}
        "$staging/task.yaml"
    )
    say "The log will be at: sky jobs logs --name $name"
    say "To stop the job and tear down its machines: sky jobs cancel --name $name"
    if [[ $dry_run ]]; then
        task "$staging/upload" "$1"
        say "This task would go to: $(quote "${command[@]}")"
        return
    fi
    pack_clone "$staging" && task "$staging/upload" "$1" >"$staging/task.yaml" || exit "$FAILED"
    "${command[@]}" && return
    say "sky failed. Before you try again, see whether it has the job: sky jobs queue"
    exit "$FAILED"
}
