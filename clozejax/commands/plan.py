"""Prints a config's parameters, FLOPs and memory per device. It needs no data and no device."""

import argparse
import dataclasses
import logging

from clozejax.commands import arguments as shared
from clozejax.errors import require

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_config(parser)
    parser.add_argument(
        "--devices",
        type=shared.positive,
        help="in all, for a mesh axis that is -1 (default: as few as the mesh needs)",
    )
    parser.add_argument(
        "--memory", type=float, metavar="GB", help="of one device: also find the settings that fit"
    )
    parser.add_argument("--json", action="store_true")


def run(arguments: argparse.Namespace) -> None:
    from clozejax.spec.resolve import resolve

    memory = arguments.memory
    require(memory is None or 0 < memory < 2**20, f"--memory must be a size in GB, not {memory}.")
    spec = resolve(arguments.config, arguments.overrides, needs_data=False)

    import jax

    from clozejax.runs.planning import plan

    planned = plan(spec, arguments.devices, memory)
    if not spec.pretrains:
        log.info("The task's head is not counted, since the data decides its size.")
    if spec.train.precision == "auto" and jax.default_backend() == "cpu":
        log.info("For a GPU or a TPU, add --config.train.precision=bfloat16.")
    if memory and not planned.fit:
        log.warning(
            "Not one row fits %g GB. Try more --devices, mesh.tensor or train.loss_chunks, or a "
            "lower data.max_length.",
            memory,
        )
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
    print(
        f"That is in {planned.precision}, with {planned.attention} attention, on a mesh of {mesh}."
    )
    if fit := planned.fit:
        keys = {"train.accumulate": fit.accumulate, "train.remat": str(fit.remat).lower()}
        keys |= {f"mesh.{axis}": size for axis, size in fit.mesh.items()}
        print(
            f"\nA device of {memory:g} GB takes up to {fit.rows_per_device:,} rows at once. The "
            f"batch of {spec.train.batch_size:,} needs {fit.bytes_per_device / 2**30:.1f} GiB with:"
        )
        print(" ", *(f"--config.{key}={value}" for key, value in keys.items()))
    elif planned.bytes_by_kind["activations"] > planned.bytes_per_device / 2:
        print("More --devices, train.accumulate or train.remat would shrink the activations.")
