#!/usr/bin/env bash
# shellcheck source=launch/supervisor.sh
source "$(dirname "$0")/supervisor.sh" || exit 1

accelerator_type=v5litepod-16 runtime_version='' extras=tpu,tfds

describe() {
    cat <<HELP
Queues for a Google Cloud TPU slice, installs this clone on its workers, and trains on all of them.
DIR must be a gs:// path. Keep this running: it is what restarts the run.

  --accelerator-type TYPE ($accelerator_type)
  --runtime-version NAME  (the one that suits the type, from v2 to v6e)
$(describe_cloud)
HELP
}

tpus() { run gcloud compute tpus "$@" "--zone=$zone" "${gcloud_flags[@]}"; }

# Sets $state to that of the request, or to nothing if there is none.
survey() {
    state=$(tpus queued-resources list '--format=value(name.basename(),state.state)' |
        awk -v name="$name" '$1 == name {print $2}')
}

machines_are_up() { survey && [[ $state == ACTIVE ]]; }

create() {
    tpus queued-resources create "$name" "--node-id=$name" "--accelerator-type=$accelerator_type" \
        "--runtime-version=$runtime_version" ${spot:+--spot} \
        ${passed_flags[@]+"${passed_flags[@]}"} >&2
}

bring_up() {
    local requested='' reported=''
    survey || return "$FAILED"
    until [[ $state == ACTIVE ]]; do
        case $state in
            '' | FAILED | SUSPENDED)
                if [[ $requested ]]; then
                    say "The request for the slice is ${state:-gone}."
                    return "$UNREACHABLE"
                fi
                # A slice that was taken away cannot be started again, only asked for anew.
                if [[ $state ]]; then run "${teardown[@]}" || return "$FAILED"; fi
                create || return "$FAILED"
                [[ ! $dry_run ]] || return 0
                requested=1
                ;;
            *)
                [[ $state == "$reported" ]] || say "The request for the slice is $state."
                reported=$state
                ;;
        esac
        rest && survey || return "$UNREACHABLE"
    done
}

# With --worker=all, gcloud refuses to go on unless an agent holds its key. An agent that is started
# here runs this script again in the same process, and ends with it.
load_key() {
    local key=$HOME/.ssh/google_compute_engine
    need_program ssh-add "Install OpenSSH's client"
    if [[ ! $dry_run && ! ${CLOZEJAX_OWN_AGENT:-} ]]; then
        ssh-add -l >/dev/null 2>&1
        (($? != 2)) || CLOZEJAX_OWN_AGENT=1 exec ssh-agent "$BASH" "$0" "$@"
    fi
    if [[ ! -f $key ]]; then
        run mkdir -p "${key%/*}" && run ssh-keygen -q -t rsa -b 3072 -N '' -f "$key" || return
    fi
    # A key that is loaded already needs no passphrase.
    if [[ $dry_run ]] || ! ssh-add -T "$key.pub" 2>/dev/null; then run ssh-add -q "$key"; fi
}

send() { tpus tpu-vm scp "$1" "$name:" --worker=all; }
on_machines() { tpus tpu-vm ssh "$name" --worker=all "${SSH_FLAGS[@]}" "--command=$1"; }
run_everywhere() { on_machines "$1 --distributed"; }

read_options "$CLOUD_OPTIONS --accelerator-type --runtime-version" "$CLOUD_SWITCHES" "$@"
[[ $workdir == gs://?* ]] ||
    refuse "--workdir must be a gs:// path, for the workers to share it and for it to outlive them"
if [[ ! $runtime_version ]]; then
    case $accelerator_type in
        v[234]-*) runtime_version=tpu-ubuntu2204-base ;;
        v5litepod-*) runtime_version=v2-alpha-tpuv5-lite ;;
        v5p-*) runtime_version=v2-alpha-tpuv5 ;;
        v6e-*) runtime_version=v2-alpha-tpuv6e ;;
        *) refuse "--runtime-version is required for --accelerator-type $accelerator_type" ;;
    esac
fi
check_cloud_options
if ! load_key "$@"; then
    say "gcloud's ssh key could not be added to an agent. Nothing was created."
    exit "$FAILED"
fi

teardown=(
    gcloud compute tpus queued-resources delete "$name" --force "--zone=$zone" "${gcloud_flags[@]}"
)
supervise_cloud
