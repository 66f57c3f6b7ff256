"""Compiles a run's training step for GPUs that need not exist, and reports what it costs."""

import contextlib
import dataclasses
import logging
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.compilation_cache.compilation_cache import reset_cache

from clozejax.corpus.balanced_batches import BalancedBatches
from clozejax.devices.execution import on_mesh
from clozejax.devices.kernels import kernel_for
from clozejax.devices.mesh import build_mesh
from clozejax.devices.precision import native_dtype
from clozejax.devices.program import Profile, profile
from clozejax.devices.targets import GPUS, JAX_MEMORY_SHARE, peak_flops, virtual_devices
from clozejax.disk.atomic import write_atomically
from clozejax.disk.json_text import JsonObject
from clozejax.disk.ownership import check_replaceable, is_program
from clozejax.errors import flag, require
from clozejax.families import build_encoder
from clozejax.layers.architecture import Batch
from clozejax.layers.fused import Kernel
from clozejax.runs.setup import set_up, trainer_of
from clozejax.runs.task_batches import TaskBatches, batch_layout
from clozejax.spec.keys import RunSpec
from clozejax.tasks.packing import slots_of
from clozejax.text.template import Template
from clozejax.tools.plan import Fit, MemoryModel, Plan, blank_batch, plan, problem_of

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class CompiledStep:
    """A training step as XLA compiled it."""

    text: str
    bytes_per_device: int
    profile: Profile
    tokens: int
    """The positions in a batch, over all devices."""
    note: str = ""
    """Why a real run would get another program, if it would."""

    @property
    def attention(self) -> str:
        return "fused" if "attention" in self.profile.seconds_by_kind else "plain"


@dataclasses.dataclass(frozen=True)
class Compiled:
    """What `plan --device` reports. The time, the speed and the MFU are estimates."""

    device: str
    bytes_per_device: int
    collective_bytes: int
    memory_traffic_bytes: int
    attention: str
    seconds_per_step: float
    tokens_per_second: float
    mfu: float | None
    note: str


class GpuPlan(NamedTuple):
    plan: Plan
    compiled: Compiled
    program: CompiledStep


def _problem_and_batches(spec: RunSpec, count: int) -> tuple[RunSpec, Any, TaskBatches | None]:
    """Returns the run's problem and, if it is a task that has data, its batches."""
    settled, problem = problem_of(spec, count)
    if spec.pretrains or not spec.data.train:
        return settled, problem, None
    with tempfile.TemporaryDirectory() as empty:
        setup: Any = set_up(spec, Path(empty, "run"), on_devices=False)
    encoder = build_encoder(setup.problem.encoder.architecture, problem.encoder.execution)
    return settled, dataclasses.replace(setup.problem, encoder=encoder), setup.batches


def _blank_batch(spec: RunSpec, template: Template) -> Batch:
    batch = dict(blank_batch(template, spec.train.batch_size, spec.length))
    if spec.objective.reverse:
        batch["reversed"] = np.zeros(spec.train.batch_size, bool)
    return batch


def _with_precision_of(gpu: str, spec: RunSpec) -> RunSpec:
    if spec.train.precision != "auto":
        return spec
    return spec.changed({"train.precision": native_dtype(virtual_devices(gpu, 1)[0]).name})


def compile_step(spec: RunSpec, gpu: str, count: int) -> CompiledStep:
    """Compiles the run's training step for `count` GPUs of one kind."""
    devices = virtual_devices(gpu, count)
    spec, problem, batches = _problem_and_batches(_with_precision_of(gpu, spec), count)
    mesh = build_mesh(**vars(spec.mesh), devices=devices)
    packing = batches.packing if isinstance(batches, BalancedBatches) else None
    sequences, _ = batch_layout(spec, mesh, packing)
    batch = batches.longest(sequences) if batches else _blank_batch(spec, problem.template)
    inputs = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(np.shape(x), jnp.result_type(x)),
        (batch, problem.hparams, np.uint32(0), np.float32(0)),
    )

    def compile_with(kernel: Kernel | None, note: str = "") -> CompiledStep:
        execution = on_mesh(dataclasses.replace(problem.encoder.execution, kernel=kernel), mesh)
        encoder = build_encoder(problem.encoder.architecture, execution)
        trainer = trainer_of(spec, dataclasses.replace(problem, encoder=encoder), mesh, 1, packing)
        compiled = trainer.update.lower(trainer.abstract_state, *inputs).compile()
        text, memory = compiled.as_text(), compiled.memory_analysis()
        assert text and memory
        held = memory.argument_size_in_bytes + memory.temp_size_in_bytes
        held += memory.output_size_in_bytes - memory.alias_size_in_bytes
        costs = profile(text, GPUS[gpu], unknown_trips=spec.train.loss_chunks)
        return CompiledStep(text, held, costs, batch["tokens"].size // slots_of(batch), note)

    kernel = kernel_for(problem.encoder.execution.dtype, devices[0])
    if not (kernel and spec.train.fused_attention):
        return compile_with(None)
    try:
        return compile_with(kernel)
    except jax.errors.JaxRuntimeError as error:
        cause = " ".join(str(error).split())[:200]
        return compile_with(
            None,
            f"JAX {jax.__version__} could not compile cuDNN's attention without a GPU, as JAX 0.10 "
            "can. These figures are for plain attention, which takes more memory and time. "
            f"XLA said: {cause}",
        )


def _confirmed_fit(
    spec: RunSpec, gpu: str, count: int, memory_gib: float, as_configured: CompiledStep
) -> Fit | None:
    """Returns the cheapest settings whose compiled step fits the memory that JAX takes."""
    model, budget = MemoryModel(spec, count), memory_gib * 2**30 * JAX_MEMORY_SHARE
    configured = (model.mesh, spec.train.accumulate, spec.train.remat)
    # Compiling is slow, so the estimate passes over settings. Each compilation corrects it.
    correction = as_configured.bytes_per_device / model.total(*configured)
    for settings in model.settings_by_cost():
        mesh, accumulate, remat = settings
        if settings != configured and model.total(*settings) * correction > budget:
            continue
        program = as_configured
        if settings != configured:
            keys: dict[str, Any] = {"train.accumulate": accumulate, "train.remat": remat}
            keys |= {f"mesh.{axis}": size for axis, size in mesh.items()}
            log.info("Compiling with %s.", ", ".join(f"{k}={v}" for k, v in keys.items()))
            program = compile_step(spec.changed(keys), gpu, count)
        if program.bytes_per_device <= budget:
            sequences = model.sequences(mesh) // accumulate
            return Fit(sequences, accumulate, remat, mesh, program.bytes_per_device)
        correction = program.bytes_per_device / model.total(*settings)
    return None


def plan_for_gpu(
    spec: RunSpec, gpu: str, devices: int | None, memory_gib: float | None = None
) -> GpuPlan:
    """Plans a run, and compiles its step. With a GPU's memory, it also finds settings that fit."""
    spec = _with_precision_of(gpu, spec)
    planned = plan(spec, devices)
    count = int(np.prod(list(planned.mesh.values())))
    program = compile_step(spec, gpu, count)
    seconds, peak = program.profile.seconds, peak_flops(gpu, planned.precision)
    speed = program.tokens / seconds
    compiled = Compiled(
        device=gpu,
        bytes_per_device=program.bytes_per_device,
        collective_bytes=program.profile.collective_bytes,
        memory_traffic_bytes=program.profile.memory_traffic,
        attention=program.attention,
        seconds_per_step=seconds,
        tokens_per_second=speed,
        mfu=peak and speed * planned.flops_per_token / (count * peak),
        note=program.note,
    )
    if memory_gib:
        planned = dataclasses.replace(
            planned, fit=_confirmed_fit(spec, gpu, count, memory_gib, program)
        )
    return GpuPlan(planned, compiled, program)


@contextlib.contextmanager
def _without_compilation_cache() -> Iterator[None]:
    """Keeps a program that was never autotuned from being handed to a real run."""
    before = jax.config.jax_enable_compilation_cache  # type: ignore[attr-defined]
    try:
        jax.config.update("jax_enable_compilation_cache", False)
        reset_cache()
        yield
    finally:
        jax.config.update("jax_enable_compilation_cache", before)
        reset_cache()


def report(
    spec: RunSpec, gpu: str, devices: int | None, memory_gib: float | None, out: Path | None
) -> JsonObject:
    """Returns what `plan --device --json` prints, and writes the compiler's text to `out`."""
    gpu = str(gpu).lower()
    require(gpu in GPUS, f"{flag('device')} must be one of {', '.join(GPUS)}, not {gpu!r}.")
    if out:
        check_replaceable(out, is_program)
    with _without_compilation_cache():
        planned, compiled, program = plan_for_gpu(spec, gpu, devices, memory_gib)
    if out:
        write_atomically(out, program.text)
    return dataclasses.asdict(planned) | {"compiled": dataclasses.asdict(compiled)}
