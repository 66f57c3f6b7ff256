"""Checks a machine with a step of each family, a collective, and a checkpoint."""

import concurrent.futures
import contextlib
import dataclasses
import functools
import importlib.metadata
import platform
import re
import tempfile
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from clozejax import __version__
from clozejax.devices import hosts
from clozejax.devices.backends import untuned
from clozejax.devices.execution import agreed_dtype, on_mesh, tested_kernel
from clozejax.devices.mesh import AXES, ROWS, build_mesh, to_global_array
from clozejax.devices.unused import unused_accelerator
from clozejax.disk.paths import remove_folder
from clozejax.errors import EXIT_STOPPED, explain
from clozejax.families import FAMILIES, architecture_of, build_encoder
from clozejax.layers.architecture import Architecture, Execution
from clozejax.objectives import ObjectiveSettings, build_objective
from clozejax.runs.checkpoint import Checkpoints
from clozejax.text.template import SpecialIds, Template, stack_rows
from clozejax.training.loss_scale import LossScale
from clozejax.training.step import Trainer, TrainState

_LIBRARIES = re.compile(
    r"jax|jaxlib|flax|optax|orbax.checkpoint|libtpu|jax.cuda\d+.plugin|nvidia.(cudnn|nccl).cu\d+"
)
# The smallest that every kernel takes.
_SIZES = {"vocab_size": 64, "width": 128, "layers": 1, "heads": 2, "ffn_width": 128}
_LENGTH = 128
# Of a step's loss and of its gradient, as shares of float32's.
_TOLERANCES = {"float32": (1e-5, 2e-3), "bfloat16": (5e-3, 0.06), "float16": (2e-3, 0.03)}


@dataclasses.dataclass(frozen=True)
class Check:
    name: str
    ok: bool
    detail: str


@dataclasses.dataclass(frozen=True)
class Findings:
    ok: bool
    platform: str
    devices: int
    device_kind: str
    precision: str
    attention: str
    versions: dict[str, str]
    checks: list[Check]


def _versions() -> dict[str, str]:
    installed = importlib.metadata.distributions()
    names = {x.name for x in installed if _LIBRARIES.fullmatch(x.name or "")}
    ours = {"clozejax": __version__, "python": platform.python_version()}
    # Of two copies on the path, `version` gives the one that is imported.
    return ours | {name: importlib.metadata.version(name) for name in sorted(names)}


def _small_architecture(family: str) -> Architecture:
    # The activation is smooth, since rounding can move a kink and with it a whole gradient.
    positions = FAMILIES[family].positions[0]
    return architecture_of(family, **_SIZES, activation="gelu", positions=positions)


def _one_step(
    name: str, execution: Execution, mesh: Mesh, pool: concurrent.futures.Executor, **options: Any
) -> Callable[[], tuple[float, np.ndarray]]:
    """Starts to compile a step. Returns a function that gives its loss and its gradient."""
    family, architecture = FAMILIES[name], _small_architecture(name)
    random = np.random.default_rng(0)
    template = Template(family.template, SpecialIds(0, 2, 3, 4, 1, (0, 1, 2, 3, 4)))
    settings = ObjectiveSettings(family.objectives[0])
    problem = build_objective(build_encoder(architecture, execution), template, settings)
    trainer = Trainer(problem, optax.identity(), np.float32, mesh, 2 * jax.device_count())

    def draw(path: Any, like: Any) -> np.ndarray:
        return random.normal(path[-1].key == "scale", 0.05, like.shape).astype(np.float32)

    def sequence() -> Any:
        texts = (random.integers(5, architecture.vocab_size, size) for size in (70, 9, 30))
        return template.pack([template.lay_out([text]) for text in texts], _LENGTH)

    abstract = trainer.abstract_state
    before = jax.tree.map_with_path(draw, abstract.params)
    sequences = stack_rows([sequence() for _ in range(trainer.batch_size)])
    batch = {field: to_global_array(x, NamedSharding(mesh, ROWS)) for field, x in sequences.items()}
    # A run's loss scale starts so high that a first step may be skipped.
    scale = abstract.loss_scale.replace(value=np.float32(256), good_steps=np.int32(0))
    state = abstract.replace(step=np.int32(0), params=before, loss_scale=scale)
    state = jax.tree.map(
        lambda x, like: to_global_array(np.asarray(x), like.sharding), state, abstract
    )
    inputs = (state, batch, problem.hparams, np.uint32(0), np.float32(1))
    compiling = pool.submit(trainer.update.lower(*inputs).compile, options)

    def run() -> tuple[float, np.ndarray]:
        after, metrics = compiling.result()(*inputs)
        moves = jax.tree.map(lambda old, new: (old - np.asarray(new)).ravel(), before, after.params)
        return float(metrics["loss"]), np.concatenate(jax.tree.leaves(moves))

    return run


def _step(family: str, execution: Execution, mesh: Mesh) -> tuple[bool, str]:
    cpu = Mesh(np.reshape(jax.local_devices(backend="cpu")[:1], (1, 1, 1)), AXES)
    # Only compiling is shared out. Tracing on two threads at once can fail.
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        step = _one_step(family, execution, mesh, pool, **untuned())
        # Unoptimised code compiles sooner, and on a CPU it makes the comparison a real one.
        reference = _one_step(family, Execution(), cpu, pool, xla_backend_optimization_level=0)
        (loss, gradient), (exact_loss, exact) = step(), reference()
    errors = abs(loss / exact_loss - 1), np.linalg.norm(gradient - exact) / np.linalg.norm(exact)
    return (
        bool(np.less_equal(np.array(errors), _TOLERANCES[execution.dtype.name]).all()),
        "the loss is within {:.0e} of the CPU's float32, the gradient within {:.0e}".format(
            *errors
        ),
    )


def _collective(mesh: Mesh) -> tuple[bool, str]:
    numbers_N = np.arange(1, mesh.size + 1, dtype=np.int32)
    each, everywhere = PartitionSpec(AXES), PartitionSpec()
    add = jax.shard_map(
        lambda x: jax.lax.psum(x, AXES), mesh=mesh, in_specs=each, out_specs=everywhere
    )
    total: Any = jax.jit(add)(to_global_array(numbers_N, NamedSharding(mesh, each)))
    right = all(shard.data == numbers_N.sum() for shard in total.addressable_shards)
    return right, f"a sum over {mesh.size} device(s) in {jax.process_count()} process(es)"


def _checkpoint(mesh: Mesh, parent: Path) -> tuple[bool, str]:
    weights = np.random.default_rng(0).random((mesh.size, 1024), np.float32)
    state = TrainState(jnp.int32(1), {}, (), (), LossScale.create(jnp.float32))
    state = jax.tree.map(lambda x: to_global_array(x, NamedSharding(mesh, PartitionSpec())), state)
    state = state.replace(params={"weights": to_global_array(weights, NamedSharding(mesh, ROWS))})
    abstract = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=x.sharding), state
    )
    folder = parent / hosts.from_leader(lambda: f"doctor-{uuid.uuid4().hex[:8]}")
    try:
        with contextlib.closing(Checkpoints(folder, 0)) as checkpoints:
            checkpoints.save(1, state, {})
        restored = Checkpoints(folder, 0).restore(abstract)
    finally:
        if hosts.is_leader():
            remove_folder(folder)
    same = restored and jnp.array_equal(restored[0].params["weights"], state.params["weights"])
    return bool(same), f"written and read back in {parent}"


def _checked(name: str, check: Callable[[], tuple[bool, str]]) -> Check:
    try:
        ok, detail = check()
    except Exception as error:
        # The other hosts may be waiting in a collective, and only an exit frees them. A passing
        # fault keeps its own exit code, after which a launcher tries again.
        exit_code, _ = explain(error) or (None, "")
        if jax.process_count() > 1 or exit_code == EXIT_STOPPED:
            raise
        ok, detail = False, " ".join(f"{type(error).__name__}: {error}".split())[:400]
    verdicts = hosts.gather((ok, detail))
    return Check(name, *min(verdicts, key=lambda verdict: verdict[0]))


def examine(workdir: Path | None = None) -> Findings:
    """Runs every check. All hosts must call it, with a `workdir` that they share."""
    mesh, dtype, notice = build_mesh(-1, 1, 1), agreed_dtype("auto"), unused_accelerator()
    kernel, fault = tested_kernel(dtype, _small_architecture(next(iter(FAMILIES))), _LENGTH)
    attention = kernel.name if kernel else "plain"
    execution = on_mesh(Execution(dtype, loss_chunks=2, kernel=kernel), mesh)
    trial = "equals the plain form, forward and backward" if kernel else "no kernel suits"
    checks: dict[str, Callable[[], tuple[bool, str]]] = {
        "devices": lambda: (not notice, notice or f"JAX sees {mesh.size}"),
        # A run goes on without the kernel, so its fault is none of the machine's.
        "attention": lambda: (True, f"{attention}: {fault or trial}"),
        "collective": functools.partial(_collective, mesh),
        **{f"{x} step": functools.partial(_step, x, execution, mesh) for x in FAMILIES},
    }
    with tempfile.TemporaryDirectory(prefix="clozejax-") as temporary:
        checks["checkpoint"] = functools.partial(_checkpoint, mesh, workdir or Path(temporary))
        done = [_checked(name, check) for name, check in checks.items()]
    device = jax.devices()[0]
    return Findings(
        ok=all(check.ok for check in done),
        platform=device.platform,
        devices=mesh.size,
        device_kind=device.device_kind,
        precision=dtype.name,
        attention=attention,
        versions=_versions(),
        checks=done,
    )
