"""Prints a config's parameters, FLOPs and memory per device. It needs no data and no device."""

import argparse
import dataclasses
from pathlib import Path
from typing import Any

import clozejax
from clozejax.cli import arguments as shared
from clozejax.cli.output import print_json
from clozejax.errors import require


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_config(parser)
    parser.add_argument(
        "--device",
        type=str.lower,
        choices=("v100", "a100", "h100"),
        help="compile the step for this GPU, which takes the cuda12 extra but no GPU",
    )
    parser.add_argument(
        "--devices",
        type=shared.positive,
        help="in all, for a mesh axis that is -1 (default: as few as the mesh needs)",
    )
    parser.add_argument(
        "--memory", type=float, metavar="GB", help="of one device: also find the settings that fit"
    )
    parser.add_argument(
        "--program", type=Path, metavar="OUT.txt", help="with --device: write the compiled program"
    )
    parser.add_argument(
        "--check",
        action="store_true",
        help="only check that the run in --workdir could start or resume on --devices",
    )
    parser.add_argument("--json", action="store_true")


def _mesh_text(mesh: dict[str, int]) -> str:
    return " × ".join(f"{name} {size}" for name, size in mesh.items())


def _print_plan(plan: dict[str, Any]) -> None:
    print(f"{'Parameters':<24}{plan['parameters']:>16,}")
    for part, count in plan["parameters_by_part"].items():
        print(f"  {part:<22}{count:>16,}")
    print(f"{'FLOPs per token':<24}{plan['flops_per_token']:>16,}  forward and backward")
    print(f"{'GiB per device':<24}{plan['bytes_per_device'] / 2**30:>16.3f}  an estimate")
    for kind, size in plan["bytes_by_kind"].items():
        print(f"  {kind:<22}{size / 2**30:>16.3f}")
    mesh = _mesh_text(plan["mesh"])
    print(
        f"That is in {plan['precision']}, with {plan['attention']} attention, on a mesh of {mesh}."
    )


def _print_compiled(compiled: dict[str, Any]) -> None:
    print(
        f"\nCompiled for the {compiled['device'].upper()}, with {compiled['attention']} attention"
    )
    print(f"  {'GiB per device':<22}{compiled['bytes_per_device'] / 2**30:>16.3f}")
    print(f"  {'MiB in collectives':<22}{compiled['collective_bytes'] / 2**20:>16,.0f}")
    print(f"  {'seconds per step':<22}{compiled['seconds_per_step']:>16.4f}  an estimate")
    print(f"  {'tokens per second':<22}{compiled['tokens_per_second']:>16,.0f}  an estimate")
    if compiled["mfu"]:
        print(f"  {'MFU':<22}{compiled['mfu']:>16.1%}  an estimate")
    print("The estimates count each kernel's arithmetic and memory traffic, and no communication.")
    if compiled["note"]:
        print(compiled["note"])


def _print_fit(fit: dict[str, Any], memory: float, batch_size: int, compiled: bool) -> None:
    keys = {"train.accumulate": fit["accumulate"], "train.remat": str(fit["remat"]).lower()}
    keys |= {f"mesh.{axis}": size for axis, size in fit["mesh"].items()}
    needs = (
        f"batch of {batch_size:,} needs {fit['bytes_per_device'] / 2**30:.1f} GiB on each device"
    )
    if compiled:
        print(f"\nAs compiled, the {needs}, and fits in {memory:g} GiB, with:")
    else:
        most = f"up to {fit['rows_per_device']:,} sequences at once"
        print(f"\nHalf of a device's {memory:g} GiB holds {most}. The rest is a margin.")
        print(f"The {needs}, with:")
    print(" ", *(f"--config.{key}={value}" for key, value in keys.items()))


def _check(arguments: argparse.Namespace) -> None:
    from clozejax.spec.reading import default_workdir, typed_values

    require(
        not (arguments.device or arguments.program) and arguments.memory is None,
        "--check plans nothing, so it takes no --device, --memory or --program.",
    )
    # A mistyped key is refused before JAX is imported.
    overrides = typed_values(arguments.overrides)
    from clozejax.tools.run_check import check_run

    workdir = arguments.workdir or default_workdir(arguments.config)
    checked = check_run(arguments.config, overrides, workdir, arguments.devices)
    if arguments.json:
        print_json(dataclasses.asdict(checked))
        return
    print(f"A batch of {checked.batch_size:,} suits a mesh of {_mesh_text(checked.mesh)}.")
    if checked.step:
        print(f"The newest checkpoint is of step {checked.step:,}.")


def run(arguments: argparse.Namespace) -> None:
    if arguments.check:
        _check(arguments)
        return
    if arguments.device:
        import jax

        # JAX then loads the CUDA compiler without a driver, and leaves any real GPU alone.
        jax.config.update("jax_platforms", "cpu")
    options = shared.pick(arguments, "devices", "memory", "device", "program")
    plan = clozejax.plan(arguments.config, arguments.overrides, **options)
    if arguments.json:
        print_json(plan)
        return
    _print_plan(plan)
    if compiled := plan.get("compiled"):
        _print_compiled(compiled)
    if plan["fit"]:
        _print_fit(plan["fit"], arguments.memory, plan["batch_size"], bool(compiled))
    elif not compiled and plan["bytes_by_kind"]["activations"] > plan["bytes_per_device"] / 2:
        print("More --devices, train.accumulate or train.remat would shrink the activations.")
