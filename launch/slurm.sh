#!/usr/bin/env bash
# shellcheck source=launch/supervisor.sh
source "$(dirname "$0")/supervisor.sh" || exit 1

nodes=1 gpus_per_node=8 cpus_per_task=4 time=24:00:00 save_before=300
partition='' account='' name=clozejax

describe() {
    cat <<HELP
Submits a Slurm job with one task for each GPU, and prints its id. The job saves shortly before its
time limit and requeues itself. Every node must see the current folder, the workdir and clozejax.
The log is clozejax-ID.log, in the current folder.

  --nodes N               ($nodes)
  --gpus-per-node N       ($gpus_per_node)
  --cpus-per-task N       ($cpus_per_task)
  --time LIMIT            for each stretch of the run, in sbatch's format ($time)
  --save-before SECONDS   how long before the limit to save ($save_before)
  --partition NAME, --account NAME
  --name NAME             of the job ($name)
  -- FLAG...              further flags for sbatch
HELP
}

# Prints --time in seconds.
time_limit() {
    local days='^([0-9]+)-([0-9]+)(:([0-9]+))?(:([0-9]+))?$'
    local hours='^([0-9]+):([0-9]+):([0-9]+)$' minutes='^([0-9]+)(:([0-9]+))?$' d=0 h=0 m s
    if [[ $time =~ $days ]]; then
        d=${BASH_REMATCH[1]} h=${BASH_REMATCH[2]} m=${BASH_REMATCH[4]:-0} s=${BASH_REMATCH[6]:-0}
    elif [[ $time =~ $hours ]]; then
        h=${BASH_REMATCH[1]} m=${BASH_REMATCH[2]} s=${BASH_REMATCH[3]}
    elif [[ $time =~ $minutes ]]; then
        m=${BASH_REMATCH[1]} s=${BASH_REMATCH[3]:-0}
    else
        return 1
    fi
    echo $((((10#$d * 24 + 10#$h) * 60 + 10#$m) * 60 + 10#$s))
}

# Signals the tasks through Slurm. srun itself would answer SIGTERM by killing them unsaved.
stop_tasks() { scancel --signal=TERM "$SLURM_JOB_ID"; }

# The body of the batch script. srun returns the highest status of its tasks.
run_job() {
    local status restarted=${SLURM_RESTART_COUNT:-0} count=clozejax-$SLURM_JOB_ID.restarts
    catch_stop stop_tasks
    # Slurm also requeues by itself, when it preempts the job or loses a node. The stretch before
    # may then have had no time to look for its checkpoints, so each one looks as it begins.
    if ((restarted)); then
        if [[ -s $count ]]; then read -r newest progressed <"$count"; fi
        note_progress "$restarted"
    fi
    echo "$newest $progressed" >"$count"
    [[ ! $stopping ]] || exit "$STOPPED"
    if ((restarted - progressed > restarts)); then
        say "The job was requeued with no new checkpoint. Its $restarts restarts are used up."
        rm -f "$count"
        exit "$STOPPED"
    fi
    "$@" &
    await $!
    status=$?
    if should_restart "$status" "$restarted"; then
        scontrol requeue "$SLURM_JOB_ID"
    elif [[ ! $stopping ]] || ((status == 0)); then
        # After a signal the count stays, since a preemption looks like a request to stop.
        rm -f "$count"
    fi
    exit "$status"
}

# It carries its functions with it, so that editing this clone cannot change a queued job.
batch_script() {
    echo '#!/usr/bin/env bash'
    echo "restarts=$restarts newest=$newest progressed=0 stopping=''"
    echo "BAD_INPUT=$BAD_INPUT STOPPED=$STOPPED"
    declare -f say catch_stop await checkpoint_step note_progress should_restart stop_tasks run_job
    echo "program=$(quote "$program")"
    echo "training=($(quote "${training[@]}"))"
    # Whatever the site's defaults, a task that ends must not take down those that are still saving.
    quote run_job srun --export=ALL "--cpus-per-task=$cpus_per_task" --kill-on-bad-exit=0 --wait=0 \
        "$program" "${training[@]}" --distributed
}

read_options '--nodes --gpus-per-node --cpus-per-task --time --save-before --partition --account --name' \
    -- "$@"
need_number --nodes "$nodes" 1
need_number --gpus-per-node "$gpus_per_node" 1
need_number --cpus-per-task "$cpus_per_task" 1
need_number --save-before "$save_before" 1 65535
limit=$(time_limit) || refuse "--time must look like 90, 12:00:00 or 2-00:00:00, not '$time'"
# Slurm may signal up to a minute early. A limit of 0 means none.
((limit == 0 || limit > save_before + 60)) ||
    refuse "--time $time leaves no time to train before the save: lower --save-before"
[[ $dry_run ]] || need_program sbatch "Run this on a Slurm login node"
find_clozejax
check_run --devices $((nodes * gpus_per_node))

# JAX picks a task's GPU by the task's rank on its node, so each must see all of the node's GPUs.
# --signal reaches the tasks and not the batch script: they save and exit 75, and it requeues.
submit=(
    sbatch --parsable "--job-name=$name" "--nodes=$nodes" "--ntasks-per-node=$gpus_per_node"
    "--gres=gpu:$gpus_per_node" "--cpus-per-task=$cpus_per_task" "--time=$time"
    "--signal=TERM@$save_before" --requeue --output=clozejax-%j.log --open-mode=append
    ${partition:+"--partition=$partition"} ${account:+"--account=$account"}
    ${passed_flags[@]+"${passed_flags[@]}"}
)
if [[ $dry_run ]]; then
    job=ID
    printf '%s\n' "$(quote "${submit[@]}") <<'JOB'" "$(batch_script)" JOB
elif job=$("${submit[@]}" <<<"$(batch_script)"); then
    job=${job%%;*}
    echo "$job"
else
    say "sbatch refused the job, so there is nothing to tear down."
    exit "$FAILED"
fi
say "The log is clozejax-$job.log. To save and stop: scancel --batch --signal=TERM $job"
say "To tear down, also while the job is waiting: scancel $job"
[[ ! $dry_run ]] || say "The checks passed, and nothing was submitted, since this is a dry run."
