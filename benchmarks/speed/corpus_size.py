"""Measures the time and memory of `prepare` and `train`, on a corpus and on ten times as much.

The larger corpus is ten copies, each with its own letter swapped, so that it has new words too.
Memory is the peak of what the process holds besides mapped files. It needs Linux.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.environment import CLOZEJAX, Environment, config_flags
from benchmarks.many_shards import passages_of, write_files
from benchmarks.reporting import print_table

TINY = "{env.data}/text"
COMMANDS = ("prepare", "train")


def watch_command(arguments: list[str], cache: Path) -> tuple[float, float]:
    """Runs a command, and returns its seconds and its peak of anonymous memory in MiB."""
    start, peak = time.perf_counter(), 0
    environment = os.environ | {"CLOZEJAX_CACHE": str(cache)}
    process = subprocess.Popen([*CLOZEJAX, *arguments], env=environment, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        if match := re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
            peak = max(peak, int(match[1]))
        time.sleep(0.05)
    if process.returncode:
        sys.exit(process.returncode)
    return time.perf_counter() - start, peak / 1024


def cost(arguments: list[str], cache: Path, env: Environment) -> tuple[float, float]:
    if env.is_tiny:
        # Starting four processes would take most of the time.
        finished = env.command(*arguments)
        return finished.cpu_seconds, finished.peak_mib
    return watch_command(arguments, cache)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("corpus")


def run(arguments: argparse.Namespace, env: Environment) -> None:
    costs = {}
    for copies in (1, 10):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            write_files(passages_of(arguments.corpus), folder / "text", 1, copies)
            keys = {"data.train": folder / "text", "train.steps": 20, "train.eval_batches": 2}
            flags = ["--config=cloze:tiny", f"--workdir={folder / 'run'}"]
            flags += config_flags(env.overrides(keys))
            for command in COMMANDS:
                costs[command, copies] = cost([command, *flags], folder / "cache", env)
    rows = []
    for command in COMMANDS:
        pairs = zip(costs[command, 1], costs[command, 10], strict=True)
        rows.append([command, *(f"{a:.0f} → {b:.0f} ({b / a:.2f}×)" for a, b in pairs)])
    print_table(["", "seconds", "anonymous MiB"], rows)
