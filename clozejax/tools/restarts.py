"""Counts a cloud job's restarts in its workdir, since the machines do not outlive a restart.

`launch/node.sh` runs `python -m clozejax.tools.restarts WORKDIR JOB` each time that the job starts.
"""

import sys
import time
from pathlib import Path

from clozejax.disk.atomic import write_json
from clozejax.disk.ownership import json_object
from clozejax.disk.paths import as_path
from clozejax.errors import explain, is_transient
from clozejax.store.runs import checkpoint_steps

COUNT_FILE = ".restarts.json"
# A bucket that is briefly out of reach should not end a long job.
_PAUSES = (10, 30, 60, 120)


def count_start(workdir: Path, job: str) -> int:
    """Records that `job` starts. Returns how many of its starts in a row saved no checkpoint."""
    step, before = max(checkpoint_steps(workdir), default=0), json_object(workdir / COUNT_FILE)
    fruitless = 0
    if before.get("job") == job and step <= before["step"]:
        step, fruitless = before["step"], before["fruitless"] + 1
    write_json(workdir / COUNT_FILE, {"job": job, "step": step, "fruitless": fruitless})
    return fruitless


def _count_patiently(workdir: Path, job: str) -> int:
    for seconds in _PAUSES:
        try:
            return count_start(workdir, job)
        except Exception as error:
            if not is_transient(error):
                raise
        time.sleep(seconds)
    return count_start(workdir, job)


def main(workdir: str, job: str) -> None:
    try:
        print(_count_patiently(as_path(workdir), job))
    except Exception as error:
        if explain(error) is None:
            raise
        sys.exit(f"Cannot write to {workdir}: {error}")


if __name__ == "__main__":
    main(*sys.argv[1:])
