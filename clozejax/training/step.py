"""The training state, and the jitted functions that create it, update it and validate it."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import flax.struct
import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from clozejax.devices.collectives import compiler_options, has_whole_replicas, per_replica
from clozejax.devices.mesh import ROWS, path_name, shardings, to_global_array
from clozejax.devices.targets import peak_flops
from clozejax.layers.architecture import Batch, Params
from clozejax.problem import Carry, Hparams, Problem, Term, Terms, mean_loss
from clozejax.training.loss_scale import LossScale
from clozejax.training.optimizer import OptimizerSettings, build_optimizer, build_schedule
from clozejax.training.sparse import TABLE, narrowed, widened

Metrics = dict[str, jax.Array]
_Rows = tuple[Carry, Batch, jax.Array]
"""What a loss takes for each sequence: its carry, its tokens and its random key."""

_BY_REPLICA, _SAME = PartitionSpec("data"), PartitionSpec()


class TrainState(flax.struct.PyTreeNode):
    step: jax.Array
    params: Params
    optimizer: Any
    carry: Carry
    loss_scale: LossScale


def _row_keys(key: jax.Array, first: int | jax.Array, batch: Batch) -> jax.Array:
    rows_B = first + jnp.arange(len(batch["tokens"]))
    return jax.vmap(jax.random.fold_in, (None, 0))(key, rows_B)


def _joined(parts: Any) -> Any:
    return jax.tree.map(lambda x: x.swapaxes(0, 1).reshape(-1, *x.shape[2:]), parts)


@dataclasses.dataclass(frozen=True)
class Trainer:
    problem: Problem
    optimizer: optax.GradientTransformation
    schedule: Callable[[int], Any]
    mesh: Mesh
    batch_size: int
    accumulate: int = 1
    seed: int = 0
    sparse: bool = False
    """Whether the optimiser was built to update only the batch's rows of the word table."""

    @classmethod
    def of(
        cls,
        problem: Problem,
        settings: OptimizerSettings,
        steps: int,
        mesh: Mesh,
        batch_size: int,
        accumulate: int = 1,
        seed: int = 0,
    ) -> "Trainer":
        """`settings.sparse` means nothing to a problem that trains no word table."""
        sparse = settings.sparse and problem.is_trainable(TABLE)
        sparse &= not problem.encoder.architecture.spelt
        settings = dataclasses.replace(settings, sparse=sparse)
        optimizer = build_optimizer(settings, problem.encoder.execution.dtype, mesh)
        schedule = build_schedule(settings, steps)
        return cls(problem, optimizer, schedule, mesh, batch_size, accumulate, seed, sparse)

    @property
    def peak_flops(self) -> float | None:
        """The FLOP/s of all the mesh's devices together, if their data sheet is known."""
        peak = peak_flops(
            self.mesh.devices.flat[0].device_kind, self.problem.encoder.execution.dtype
        )
        return peak and peak * self.mesh.size

    def _fresh_state(self, key: jax.Array, given: Params | None = None) -> TrainState:
        params = self.problem.init(key)
        if given is not None:
            params = jax.tree.map(lambda new, old: new if old is None else old, params, given)
        return TrainState(
            step=jnp.zeros((), jnp.int32),
            params=params,
            optimizer=self.optimizer.init(self.problem.trainable(params)),
            carry=self.problem.init_carry(self.batch_size),
            loss_scale=LossScale.create(self.problem.encoder.execution.dtype),
        )

    @functools.cached_property
    def _shapes(self) -> TrainState:
        return jax.eval_shape(self._fresh_state, jax.random.key(0))

    @functools.cached_property
    def _shardings(self) -> TrainState:
        return shardings(self.mesh, self._shapes)

    @property
    def abstract_state(self) -> TrainState:
        """The state's shapes and shardings, with nothing allocated."""
        return jax.tree.map(
            lambda x, sharding: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding),
            self._shapes,
            self._shardings,
        )

    def init(self, given: Params | None = None) -> TrainState:
        """A state that is sharded from birth. Where `given` has None, parameters are new."""
        if given is not None:
            given = jax.tree.map(
                lambda sharding, x: None if x is None else to_global_array(x, sharding),
                self._shardings.params,
                given,
            )
        create = jax.jit(self._fresh_state, out_shardings=self._shardings)
        return create(jax.random.key(self.seed), given)

    @functools.cached_property
    def fresh_carry(self) -> Callable[[], Carry]:
        create = functools.partial(self.problem.init_carry, self.batch_size)
        return jax.jit(create, out_shardings=self._shardings.carry)

    def _parted(self, rows: Any) -> Any:
        """Part p takes every `accumulate`-th row, so that no row leaves its device."""
        count = self.accumulate
        return jax.tree.map(lambda x: x.reshape(-1, count, *x.shape[1:]).swapaxes(0, 1), rows)

    def _in_parts(self, function: Callable[..., Any], *rows: Any) -> Any:
        """The backward pass computes each part again, and adds up their gradients."""
        of_part = jax.checkpoint(lambda part: function(*part), prevent_cse=False)

        def of_replica(rows: Any) -> Any:
            return _joined(jax.lax.map(of_part, self._parted(rows)))

        if not has_whole_replicas(self.mesh):
            return of_replica(rows)
        return per_replica(self.mesh, of_replica, _BY_REPLICA, _BY_REPLICA)(rows)

    def _gradients(
        self,
        params: Params,
        rows: _Rows,
        hparams: Hparams,
        scale: jax.Array,
        counts: dict[str, jax.Array] | None = None,
    ) -> tuple[Params, Terms, Carry]:
        """Differentiates the scaled mean loss. For a part of a batch, give the batch's `counts`."""

        def scaled_loss(learning: Params) -> tuple[jax.Array, tuple[Terms, Carry]]:
            if self.problem.coupled and self.accumulate > 1:
                terms = self.problem.coupled_loss(params | learning, *rows[1:], self._in_parts)
                carry = rows[0]
            else:
                terms, carry = self.problem.loss(params | learning, *rows, hparams=hparams)
            shares = terms
            if counts is not None:
                shares = {name: Term(term.total, counts[name]) for name, term in terms.items()}
            return mean_loss(shares) * scale, (terms, carry)

        gradients, outputs = jax.grad(scaled_loss, has_aux=True)(self.problem.trainable(params))
        return gradients, *outputs

    def _sum_over_replicas(self, gradients: Params) -> Params:
        """Sends the matrices' gradients in the compute precision, as the compiler does unasked."""
        dtype = self.problem.encoder.execution.dtype

        def summed(path: Any, x: jax.Array) -> jax.Array:
            sent = x.astype(dtype) if path_name(path).endswith("kernel") else x
            return jax.lax.psum(sent, "data").astype(x.dtype)

        return jax.tree.map_with_path(summed, gradients)

    def _accumulated_gradients(
        self, params: Params, rows: _Rows, hparams: Hparams, scale: jax.Array
    ) -> tuple[Params, Terms, Carry]:
        """Computes the gradient in `accumulate` parts.

        Whole replicas exchange only the parts' sum. A sharded model sends something for each part.
        """
        # Only the counts of this call are used, so the compiler drops its pass through the model.
        whole_terms, _ = self.problem.loss(params, *rows, hparams)
        counts = {name: term.count for name, term in whole_terms.items()}
        replicated = has_whole_replicas(self.mesh)

        def of_replica(params: Params, rows: _Rows, shared: Any) -> tuple[Params, Terms, Carry]:
            def add_part(total: Params, part: _Rows) -> tuple[Params, Any]:
                gradients, *outputs = self._gradients(params, part, *shared)
                return jax.tree.map(jnp.add, total, gradients), outputs

            zeros = jax.tree.map(jnp.zeros_like, self.problem.trainable(params))
            gradients, (terms, carry) = jax.lax.scan(add_part, zeros, self._parted(rows))
            terms = jax.tree.map(jnp.sum, terms)
            if replicated:
                gradients, terms = self._sum_over_replicas(gradients), jax.lax.psum(terms, "data")
            return gradients, terms, _joined(carry)

        if not replicated:
            return of_replica(params, rows, (hparams, scale, counts))
        specs = (_SAME, _BY_REPLICA, _SAME), (_SAME, _SAME, _BY_REPLICA)
        return per_replica(self.mesh, of_replica, *specs)(params, rows, (hparams, scale, counts))

    def _update(
        self, state: TrainState, batch: Batch, hparams: Hparams, seed: jax.Array, rate: jax.Array
    ) -> tuple[TrainState, Metrics]:
        key = jax.random.fold_in(jax.random.key(seed), state.step)
        rows = (state.carry, batch, _row_keys(key, 0, batch))
        at_once = self.accumulate == 1 or self.problem.coupled
        differentiate = self._gradients if at_once else self._accumulated_gradients
        gradients, terms, carry = differentiate(state.params, rows, hparams, state.loss_scale.value)
        gradients = jax.tree.map(lambda x: x / state.loss_scale.value, gradients)
        loss, norm = mean_loss(terms), optax.tree.norm(gradients)
        finite = jnp.isfinite(loss) & jnp.isfinite(norm)

        learning = self.problem.trainable(state.params)
        direction, optimizer = self.optimizer.update(gradients, state.optimizer, learning)
        moved = jax.tree.map(lambda x, change: x - rate * change, learning, direction)
        moved, optimizer, carry = jax.tree.map(
            lambda new, old: jnp.where(finite, new, old),
            (moved, optimizer, carry),
            (learning, state.optimizer, state.carry),
        )
        scale = state.loss_scale.adjusted(finite)
        metrics = {"loss": loss, "grad_norm": norm, "tokens": batch["real"].sum()}
        if scale.dynamic:
            metrics["loss_scale"] = scale.value
        return TrainState(state.step + 1, state.params | moved, optimizer, carry, scale), metrics

    def _sparse_update(
        self, state: TrainState, batch: Batch, *rest: Any
    ) -> tuple[TrainState, Metrics]:
        narrow, batch, ids = narrowed(state, batch)
        narrow, metrics = self._update(narrow, batch, *rest)
        return widened(state, narrow, ids), metrics

    @functools.cached_property
    def update(self) -> Any:
        """`(state, batch, hparams, seed, rate) -> (state, metrics)`. It consumes the old state.

        The seed and the rate are arguments so that runs which differ in those share one program.
        """
        everywhere = NamedSharding(self.mesh, PartitionSpec())
        rows = NamedSharding(self.mesh, ROWS)
        return jax.jit(
            self._sparse_update if self.sparse else self._update,
            in_shardings=(self._shardings, rows, everywhere, everywhere, everywhere),
            out_shardings=(self._shardings, everywhere),
            donate_argnums=0,
            compiler_options=compiler_options(self.mesh),
        )

    @functools.cached_property
    def validate(self) -> Callable[[Params, Carry, Batch, int], tuple[Terms, Carry]]:
        """`(params, carry, batch, index of its first row) -> (terms, carry)`.

        Masks depend on a row's index alone, so every run is judged on the same ones.
        """

        def terms(params: Params, carry: Carry, batch: Batch, first: int) -> tuple[Terms, Carry]:
            keys_B = _row_keys(jax.random.key(0), first, batch)
            return self.problem.loss(
                params, carry, batch, keys_B, self.problem.hparams, train=False
            )

        rows = NamedSharding(self.mesh, ROWS)
        everywhere = NamedSharding(self.mesh, PartitionSpec())
        return jax.jit(
            terms,
            in_shardings=(self._shardings.params, rows, rows, everywhere),
            out_shardings=(everywhere, rows),
        )
