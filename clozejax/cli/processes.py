"""The flags with which a process joins others, or takes its share of an input."""

import argparse
import contextlib
import re
from pathlib import Path

from clozejax import Share
from clozejax.cli import arguments as shared
from clozejax.errors import InputError


def add_share(parser: argparse.ArgumentParser) -> None:
    about = "Each takes a run of whole inputs. Join their outputs in the order of their ids."
    shared.add_processes(parser.add_argument_group("splitting the input between machines", about))


def share_of(arguments: argparse.Namespace) -> Share:
    return Share.of(arguments.num_processes, arguments.process_id)


def add_cluster(parser: argparse.ArgumentParser) -> None:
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


def distributed_context(
    arguments: argparse.Namespace, workdir: Path | None
) -> contextlib.AbstractContextManager[None]:
    """Returns the context in which this process works: with the others, if there are any."""
    share_of(arguments)
    address, count = arguments.coordinator, arguments.num_processes
    if bool(address) != bool(count):
        raise InputError("--coordinator, --num-processes and --process-id go together.")
    if address and not ((port := re.fullmatch(r".+:(\d+)", address)) and 0 < int(port[1]) < 2**16):
        raise InputError(f"--coordinator must be HOST:PORT, not {address!r}.")
    if not (address or arguments.distributed):
        return contextlib.nullcontext()

    from clozejax.devices.cluster import Cluster, joined

    return joined(Cluster(address, count, arguments.process_id, arguments.host_timeout), workdir)
