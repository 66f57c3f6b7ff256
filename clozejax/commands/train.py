"""Trains a model. Run the same command again to resume."""

import argparse
import contextlib
import re
from pathlib import Path
from typing import Any

from clozejax.commands import arguments as shared
from clozejax.commands.run_arguments import read_run
from clozejax.data import python_docs
from clozejax.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_config(parser)
    group = parser.add_argument_group("several processes")
    how = group.add_mutually_exclusive_group()
    how.add_argument("--distributed", action="store_true", help="JAX detects Slurm or a TPU slice")
    how.add_argument("--coordinator", metavar="HOST:PORT", help="where process 0 listens")
    shared.add_processes(group)
    group.add_argument(
        "--host-timeout",
        type=shared.positive,
        default=100,
        metavar="SECONDS",
        help="after which a silent host counts as dead (default: 100)",
    )


def _company(arguments: argparse.Namespace, workdir: Path) -> Any:
    """The context in which this process trains: with the others, if there are any."""
    shared.check_processes(arguments)
    address, count = arguments.coordinator, arguments.num_processes
    if bool(address) != bool(count):
        raise InputError("--coordinator, --num-processes and --process-id go together.")
    if address and not ((port := re.fullmatch(r".+:(\d+)", address)) and 0 < int(port[1]) < 2**16):
        raise InputError(f"--coordinator must be HOST:PORT, not {address!r}.")
    if not (address or arguments.distributed):
        return contextlib.nullcontext()

    from clozejax.devices.cluster import Cluster, joined

    return joined(Cluster(address, count, arguments.process_id, arguments.host_timeout), workdir)


def run(arguments: argparse.Namespace) -> None:
    spec, workdir = read_run(arguments)
    with _company(arguments, workdir):
        from clozejax.runs.run import train

        train(spec, workdir)
    alone = not (arguments.coordinator or arguments.distributed)
    if alone and str(spec.data.train).startswith(python_docs.SOURCE):
        from clozejax.commands.tour import show_tour

        show_tour(spec, workdir)
