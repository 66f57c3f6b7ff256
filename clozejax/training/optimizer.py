"""The optimisers and the learning rate schedules.

An optimiser here gives a direction, and the step multiplies it by the learning rate. That is then a
function of the step alone, also after an update that was skipped.
"""

import collections
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh

from clozejax.devices.collectives import shard_over_devices
from clozejax.devices.mesh import path_name, shardings
from clozejax.layers.architecture import Params, PyTree
from clozejax.layers.products import einsum
from clozejax.training.sparse import TABLE, scale_rows

_SCHEDULE_BLOCK = 4096
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)


@dataclasses.dataclass(frozen=True)
class OptimizerSettings:
    """The config's `optimizer` section. `spec/keys.py` explains each field."""

    name: str = "adamw"
    learning_rate: float = 1e-3
    schedule: str = "cosine"
    warmup: float = 0.0
    decay: float = 0.1
    start_rate: float = 0.0
    final_rate: float = 0.0
    momentum: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8
    bias_correction: bool = True
    weight_decay: float = 0.0
    clip_norm: float = 1.0
    head_rate: float | None = None
    layer_decay: float = 1.0
    sparse: bool = False

    @property
    def head_factor(self) -> float | None:
        return None if self.head_rate is None else self.head_rate / self.learning_rate

    def without_rates(self) -> "OptimizerSettings":
        """Resets the learning rates and their schedule, which no compiled step depends on."""
        names = ("learning_rate", "schedule", "warmup", "decay", "start_rate", "final_rate")
        defaults: dict[str, Any] = {name: getattr(OptimizerSettings, name) for name in names}
        head_rate = None if self.head_rate is None else OptimizerSettings.learning_rate
        return dataclasses.replace(self, **defaults, head_rate=head_rate)


def build_schedule(settings: OptimizerSettings, steps: int) -> Callable[[int], np.float32]:
    """Returns the function from the number of finished steps to the next learning rate."""
    # It is not jitted, since each new learning rate would then need a compilation.
    schedule = _schedule(settings, steps)

    # The values are computed a block at a time, since fetching each would stall the loop.
    @functools.lru_cache(2)
    def block(index: int) -> np.ndarray:
        return np.asarray(schedule(np.arange(_SCHEDULE_BLOCK) + index * _SCHEDULE_BLOCK))

    return lambda step: block(step // _SCHEDULE_BLOCK)[step % _SCHEDULE_BLOCK]


def in_steps(length: float, steps: int) -> int:
    """Converts the length of a warm-up or a decay to steps. Below 1, it is a share of the run."""
    return round(length * steps if length < 1 else length)


def _hold_then_decay(peak: float, final: float, steps: int, decay_steps: int) -> optax.Schedule:
    """Holds exactly the peak, so that a decay that is branched off later has the same start."""
    if not decay_steps:
        return lambda count: jnp.full(jnp.shape(count), peak, jnp.float32)
    begin = steps - decay_steps
    falling = optax.linear_schedule(peak, final, decay_steps, transition_begin=begin)
    return lambda count: jnp.where(count <= begin, jnp.float32(peak), falling(count))


def _schedule(settings: OptimizerSettings, steps: int) -> optax.Schedule:
    peak, final = settings.learning_rate, min(settings.final_rate, settings.learning_rate)
    warmup = in_steps(settings.warmup, steps)
    rest = max(steps - warmup, 1)
    if settings.schedule == "cosine":
        decay = optax.cosine_decay_schedule(peak, rest, final / peak)
    elif settings.schedule == "linear":
        decay = optax.linear_schedule(peak, final, rest)
    elif settings.schedule == "wsd":
        decay = _hold_then_decay(peak, final, rest, min(in_steps(settings.decay, steps), rest))
    else:
        decay = optax.linear_schedule(peak, final, rest - rest // 2, transition_begin=rest // 2)
    if not warmup:
        return decay
    warmup_schedule = optax.linear_schedule(settings.start_rate, peak, warmup)
    # Counting from 1 keeps the first update from being wasted on a learning rate of 0.
    return optax.join_schedules([lambda count: warmup_schedule(count + 1), decay], [warmup])


def _map_paths(params: Params, rule: Callable[[str], Any]) -> PyTree:
    return jax.tree.map_with_path(lambda path, _: rule(path_name(path)), params)


def _adam(settings: OptimizerSettings) -> optax.GradientTransformation:
    beta1, beta2 = settings.momentum, settings.beta2
    if settings.bias_correction:
        return optax.scale_by_adam(beta1, beta2, settings.epsilon)

    def update(gradients: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        mu = optax.tree.update_moment(gradients, state.mu, beta1, 1)
        nu = optax.tree.update_moment(gradients, state.nu, beta2, 2)
        direction = jax.tree.map(lambda m, v: m / (v**0.5 + settings.epsilon), mu, nu)
        return direction, state._replace(mu=mu, nu=nu)

    return optax.GradientTransformation(optax.scale_by_adam().init, update)


def _newton_schulz(x_NSL: jax.Array) -> jax.Array:
    """Approximately orthogonalises N matrices, each with a short side S and a long side L."""
    # The iteration is rough by design, so float32 keeps a device's own quicker products.
    is_bfloat16 = x_NSL.dtype == jnp.bfloat16
    matmul: Any = functools.partial(einsum, "nst,ntl->nsl") if is_bfloat16 else jnp.matmul

    def iterate(_: int, x_NSL: jax.Array) -> jax.Array:
        a, b, c = _NEWTON_SCHULZ
        gram_NSS = einsum("nsl,ntl->nst", x_NSL, x_NSL) if is_bfloat16 else x_NSL @ x_NSL.mT
        return a * x_NSL + matmul(b * gram_NSS + matmul(c * gram_NSS, gram_NSS), x_NSL)

    return jax.lax.fori_loop(0, 5, iterate, x_NSL)


def _matrix_axes(mesh: Mesh | None, kernels: PyTree) -> list[tuple[str | None, ...]]:
    """Returns, for each kernel, the mesh axes that divide its rows and its columns."""
    if mesh is None:
        return [(None, None) for _ in jax.tree.leaves(kernels)]
    specs = (sharding.spec for sharding in jax.tree.leaves(shardings(mesh, kernels)))
    return [tuple(x if x and mesh.shape[x] > 1 else None for x in spec[-2:]) for spec in specs]


def _orthogonalised(dtype: jnp.dtype, mesh: Mesh | None, kernels: PyTree, params: PyTree) -> PyTree:
    """Runs Muon's iteration on all matrices of one shape at once. Their norms must be at most 1."""
    leaves, structure = jax.tree.flatten(kernels)
    groups = collections.defaultdict(list)
    for index, (x, axes) in enumerate(zip(leaves, _matrix_axes(mesh, kernels), strict=True)):
        is_tall = x.shape[-2] > x.shape[-1]
        groups[tuple(sorted(x.shape[-2:])), axes[::-1] if is_tall else axes].append(index)

    for (shape, axes), members in groups.items():
        wide = [leaves[i] if leaves[i].shape[-2:] == shape else leaves[i].mT for i in members]
        flat = [x.reshape(-1, *shape).astype(dtype) for x in wide]
        if mesh is None or mesh.size == 1:
            result = _newton_schulz(jnp.concatenate(flat))
        else:
            result = shard_over_devices(mesh, _newton_schulz, jnp.concatenate(flat), axes)
        # An orthogonal matrix has an RMS of 1/√(longer side). Adam's updates have about 0.2.
        result = result.astype(jnp.float32) * (0.2 * shape[1] ** 0.5)
        parts = jnp.split(result, np.cumsum([len(x) for x in flat[:-1]], dtype=int))
        for index, x, part in zip(members, wide, parts, strict=True):
            part = part.reshape(x.shape)
            leaves[index] = part if part.shape == leaves[index].shape else part.mT
    return jax.tree.unflatten(structure, leaves)


def _muon(
    settings: OptimizerSettings, dtype: jnp.dtype, mesh: Mesh | None
) -> optax.GradientTransformation:
    """Builds Muon for the encoder's matrices, with Adam for embeddings, norms, biases and heads."""

    def matrix_axes(kernels: Any) -> Any:
        numbers = optax.contrib.MuonDimensionNumbers
        return jax.tree.map(lambda kernel: numbers(kernel.ndim - 2, kernel.ndim - 1), kernels)

    def label(name: str) -> str:
        return "muon" if name.endswith("kernel") and not name.startswith("head/") else "adam"

    # With no steps of its own, this gives the momentum, with each matrix scaled to a norm of 1.
    muon = optax.contrib.scale_by_muon(
        beta=settings.momentum, ns_steps=0, weight_dimension_numbers=matrix_axes
    )
    iteration = optax.stateless(functools.partial(_orthogonalised, dtype, mesh))
    return optax.partition(
        {"muon": optax.chain(muon, iteration), "adam": _adam(settings)},
        lambda params: _map_paths(params, label),
    )


def _nesterov(settings: OptimizerSettings) -> optax.GradientTransformation:
    return optax.trace(settings.momentum, nesterov=True)


def _layerwise_scale(settings: OptimizerSettings) -> optax.GradientTransformation:
    """Applies layer-wise learning rate decay, and the head's own learning rate.

    It scales the updates, since Adam would undo a scale on the gradients.
    """
    decay = settings.layer_decay
    if settings.head_rate is None and decay == 1:
        return optax.identity()

    def init(params: Any) -> jax.Array:
        """Keeps the head's factor as state, so that other learning rates need no compilation."""
        return jnp.float32(1 if settings.head_factor is None else settings.head_factor)

    def update(updates: Any, head: Any, params: Any = None) -> tuple[Any, Any]:
        named = {path_name(path): x for path, x in jax.tree.leaves_with_path(updates)}
        stacked = {name for name in named if name.split("/")[1:2] == ["blocks"]}
        depth = max((len(named[name]) for name in stacked), default=0)

        def factor(name: str) -> Any:
            if name.startswith("head/"):
                return head
            if name in stacked:
                below_top = np.arange(depth, dtype=np.float32)[::-1]
                return (decay**below_top).reshape(-1, *[1] * (named[name].ndim - 1))
            return decay**depth if "embedding" in name else 1.0

        return jax.tree.map(lambda x, scale: x * scale, updates, _map_paths(updates, factor)), head

    return optax.GradientTransformation(init, update)


def with_head_factor(state: Any, factor: jax.Array) -> optax.OptState:
    """Replaces the head's factor in the state of an optimiser that was built with a `head_rate`."""
    return (*state[:-1], factor)


def build_optimizer(
    settings: OptimizerSettings, dtype: jnp.dtype = jnp.float32, mesh: Mesh | None = None
) -> optax.GradientTransformation:
    """Builds the transformation from gradients to the direction of descent.

    Muon's iteration runs in `dtype`, and is spread over the mesh's devices.
    """

    def decayed(params: Params) -> Any:
        return _map_paths(params, lambda name: name.endswith(("kernel", "embedding")))

    muon = functools.partial(_muon, dtype=dtype, mesh=mesh)
    optimizers: dict[str, Any] = {"sgd": _nesterov, "adamw": _adam, "muon": muon}
    optimizer = optimizers[settings.name](settings)
    if settings.sparse:
        optimizer = optax.partition(
            {"table": scale_rows(settings.beta2, settings.epsilon), "rest": optimizer},
            lambda params: {name: "table" if name == TABLE else "rest" for name in params},
        )
    return optax.chain(
        optax.clip_by_global_norm(settings.clip_norm) if settings.clip_norm else optax.identity(),
        optimizer,
        optax.add_decayed_weights(settings.weight_decay, decayed),
        _layerwise_scale(settings),
    )
