"""Prints a config's parameters, FLOPs and memory per device. It needs no data and no device."""

import argparse
import dataclasses
import logging

from clozejax.commands import arguments as shared

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_config(parser)
    parser.add_argument(
        "--devices",
        type=shared.positive,
        help="in all, for a mesh axis that is -1 (default: as few as the mesh needs)",
    )
    parser.add_argument("--json", action="store_true")


def run(arguments: argparse.Namespace) -> None:
    from clozejax.spec.resolve import resolve

    spec = resolve(arguments.config, arguments.overrides, needs_data=False)

    from clozejax.runs.planning import plan

    planned = plan(spec, arguments.devices)
    if not spec.pretrains:
        log.info("The task's head is not counted, since the data decides its size.")
    if spec.train.precision == "auto" and planned.precision == "float32":
        log.info("For a GPU or a TPU, add --config.train.precision=bfloat16.")
    if arguments.json:
        shared.print_json(dataclasses.asdict(planned))
        return
    mesh = " × ".join(f"{name} {size}" for name, size in planned.mesh.items())
    print(f"{'Parameters':<24}{planned.parameters:>16,}")
    for part, count in planned.parameters_by_part.items():
        print(f"  {part:<22}{count:>16,}")
    print(f"{'FLOPs per token':<24}{planned.flops_per_token:>16,}  forward and backward")
    print(f"{'GiB per device':<24}{planned.bytes_per_device / 2**30:>16.3f}  an estimate")
    for kind, size in planned.bytes_by_kind.items():
        print(f"  {kind:<22}{size / 2**30:>16.3f}")
    print(f"That is in {planned.precision}, on a mesh of {mesh}.")
    if planned.bytes_by_kind["activations"] > planned.bytes_per_device / 2:
        print("More --devices, train.accumulate or train.remat would shrink the activations.")
