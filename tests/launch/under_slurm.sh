#!/usr/bin/env bash
# under_slurm.sh INTERRUPTIONS WORKDIR COMMAND... submits a job with the command, and waits for its
# end. INTERRUPTIONS has a word for each stretch to cut short once it has trained: `limit` for the
# signal before the time limit, or `requeue` for one of Slurm's own. It prints the job's last state.
set -u
read -r -a interruptions <<<"$1"
metrics=$2/metrics.jsonl
job=$("${@:3}") || exit
cut=0 logged=0

steps() { if [[ -f $metrics ]]; then wc -l <"$metrics"; else echo 0; fi; }

while ((SECONDS < 900)); do
    state=$(scontrol show job --oneliner "$job")
    case $state in
        *JobState=PENDING*)
            logged=$(steps)
            scontrol update "JobId=$job" StartTime=now
            sleep 1
            ;;
        *JobState=RUNNING*" Restarts=$cut "*)
            if [[ ${interruptions[cut]:-} ]] && (($(steps) > logged + 5)); then
                case ${interruptions[cut]} in
                    limit) scancel --signal=TERM "$job" ;;
                    requeue) scontrol requeue "$job" ;;
                esac
                cut=$((cut + 1))
            fi
            ;;
        *JobState=COMPLETED* | *JobState=FAILED*) break ;;
    esac
    sleep 0.1
done
echo "$state"
