"""Compiles training steps for GPUs, with XLA's CUDA compiler, on a machine that has no GPU.

    targets    the tuned programs, before and after
    presets    every full-size preset
    families   every family, at one size
    kernels    where one program's time goes

It needs the cuda12 extra. Memory and bytes are the compiler's own. Times are roofline estimates,
which leave out communication.
"""

import argparse
import collections
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax

from benchmarks.environment import Environment
from benchmarks.reporting import print_table
from clozejax.devices import targets
from clozejax.devices.program import profile
from clozejax.families import FAMILIES
from clozejax.spec.resolve import resolve
from clozejax.tools.gpu_plan import CompiledStep, compile_step, plan_for_gpu

TINY = ""
FOLDER = Path(__file__).parent
HEADER = ["preset", "devices", "ms a step", "GiB a device", "MiB in collectives", "attention"]
PLAN_HEADER = ["MFU", "parameters", "GiB, by `plan` alone"]


class Run(NamedTuple):
    preset: str
    gpu: str
    count: int
    keys: dict[str, Any] = {}  # noqa: RUF012

    @property
    def cells(self) -> list[str]:
        keys = "".join(f", `{name}={value}`" for name, value in self.keys.items())
        return [f"`{self.preset}`{keys}", f"{self.count} × {self.gpu.upper()}"]

    @property
    def spec(self) -> Any:
        return resolve(self.preset, self.keys, needs_data=False)

    def sized_for(self, env: Environment) -> "Run":
        """Returns the run as it is or, with `--tiny`, one block on at most two GPUs."""
        if not env.is_tiny:
            return self
        keys = {"model.width": 128, "model.layers": 1, "model.heads": 2, "model.ffn_width": 128}
        keys |= {"tokenizer.vocab_size": 512, "data.max_length": 128, "train.batch_size": 8}
        return self._replace(count=min(self.count, 2), keys=self.keys | keys)


TARGETS = [
    Run("cloze:base", "h100", 1),
    Run("cloze:base", "v100", 8),
    Run("cloze:base", "v100", 8, {"train.accumulate": 4}),
    Run("bert:base", "h100", 8),
    Run("bert:base", "v100", 8),
    Run("bert:base", "v100", 8, {"train.accumulate": 4}),
    Run("cloze:large", "h100", 8),
    Run("xlnet:base", "h100", 8),
]
PRESETS = [
    Run("cloze:small", "v100", 1),
    Run("cloze:base", "v100", 8),
    Run("cloze:large", "v100", 8),
    Run("cloze_paper:cnn_base", "v100", 128),
    Run("cloze_paper:cnn_large", "v100", 128),
    Run("cloze_paper:bpe_large", "v100", 128),
    Run("bert:base", "v100", 8),
    Run("bert:large", "v100", 8),
    Run("bert:base_paper", "v100", 8),
    Run("bert:large_paper", "v100", 8),
    Run("modernbert:base", "a100", 8),
    Run("modernbert:large", "a100", 8),
    Run("xlnet:base", "h100", 8),
    Run("xlnet:large", "h100", 16),
]


def compiled_at(commit: str, run: Run) -> CompiledStep:
    """Compiles the step as an earlier commit built it, in a copy of that commit."""
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", commit], cwd=FOLDER.parent.parent)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        shutil.copy(targets.__file__, Path(folder, "clozejax/devices"))
        command = [sys.executable, FOLDER / "earlier_program.py", json.dumps(run)]
        output = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": folder})
    text, memory, tokens, loss_chunks = json.loads(output)
    return CompiledStep(text, memory, profile(text, targets.GPUS[run.gpu], loss_chunks), tokens)


def figures(program: CompiledStep) -> list[str]:
    return [
        f"{program.profile.seconds * 1000:,.0f}",
        f"{program.bytes_per_device / 2**30:.1f}",
        f"{program.profile.collective_bytes / 2**20:,.0f}",
        program.attention,
    ]


def before_and_after(run: Run, commit: str) -> list[str]:
    before, after = compiled_at(commit, run), compile_step(run.spec, run.gpu, run.count)
    pairs = zip(figures(before), figures(after), strict=True)
    return [*run.cells, *(a if a == b else f"{a} → {b}" for a, b in pairs)]


def planned(run: Run) -> list[str]:
    plan, compiled, program = plan_for_gpu(run.spec, run.gpu, run.count)
    size, estimate = f"{plan.parameters / 1e6:.0f}M", f"{plan.bytes_per_device / 2**30:.1f}"
    return [*run.cells, *figures(program), f"{compiled.mfu:.0%}", size, estimate]


def family_runs() -> Iterator[Run]:
    """Yields each family at BERT-base's size, with its own objective and kind of positions."""
    for name, family in FAMILIES.items():
        keys = {"model.encoder": name, "model.positions": family.positions[0]}
        keys |= {"model.width": 768, "model.layers": 12, "model.heads": 12}
        keys |= {"data.max_length": 512, "tokenizer.vocab_size": 32_768, "train.batch_size": 128}
        yield Run("adapt", "a100", 8, keys)


def slowest_kernels(run: Run, count: int = 25) -> Iterator[list[str]]:
    """Adds up the kernels that differ only in their block's number."""
    seconds: dict[tuple[str, str], float] = collections.defaultdict(float)
    for kernel in compile_step(run.spec, run.gpu, run.count).profile.kernels:
        seconds[re.sub(r"_\d+", "", kernel.name)[-100:], kernel.kind] += kernel.seconds
    for name, kind in sorted(seconds, key=seconds.__getitem__, reverse=True)[:count]:
        yield [f"`{name}`", kind, f"{seconds[name, kind] * 1000:.1f}"]


def configure_process() -> None:
    jax.config.update("jax_platforms", "cpu")
    # For the process that compiles an earlier commit's step.
    os.environ["JAX_PLATFORMS"] = "cpu"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    tables = ["targets", "presets", "families", "kernels"]
    parser.add_argument("table", nargs="?", choices=tables, default="presets")
    parser.add_argument("--before", default="9e756cc", metavar="COMMIT", help="for targets")
    parser.add_argument("--preset", default="cloze:base", help="for kernels")
    parser.add_argument("--gpu", choices=targets.GPUS, default="h100", help="for kernels")
    parser.add_argument("--devices", type=int, default=1, help="for kernels")


def run(arguments: argparse.Namespace, env: Environment) -> None:
    def sized(runs: Iterable[Run]) -> list[Run]:
        return [run.sized_for(env) for run in env.cases(runs, tiny=1)]

    if arguments.table == "targets":
        print_table(HEADER, (before_and_after(run, arguments.before) for run in sized(TARGETS)))
    elif arguments.table == "presets":
        print_table(HEADER + PLAN_HEADER, map(planned, sized(PRESETS)))
    elif arguments.table == "families":
        rows = ([run.keys["model.encoder"], *planned(run)[1:]] for run in sized(family_runs()))
        print_table(["family", *HEADER[1:], *PLAN_HEADER], rows)
    else:
        chosen = Run(arguments.preset, arguments.gpu, arguments.devices).sized_for(env)
        print_table(["kernel", "kind", "ms a step"], slowest_kernels(chosen))
