"""The training state, and the jitted functions that create it, update it and validate it."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, TypeVar

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from clozejax.devices.collectives import compiler_options, has_whole_replicas, per_replica
from clozejax.devices.mesh import ROWS, path_name, shardings, to_global_array
from clozejax.devices.targets import peak_flops
from clozejax.layers.architecture import Batch, Params, PyTree
from clozejax.problem import Carry, Hparams, Problem, Term, Terms, mean_loss
from clozejax.training.loss_scale import LossScale
from clozejax.training.optimizer import (
    OptimizerSettings,
    build_optimizer,
    build_schedule,
    with_head_factor,
)
from clozejax.training.sparse import TABLE, gather_rows, scatter_rows

T = TypeVar("T")
Metrics = dict[str, jax.Array]
_Inputs = tuple[Carry, Batch, jax.Array]
"""What a loss takes for each sequence: its carry, its tokens and its random key."""

_BY_REPLICA, _REPLICATED = PartitionSpec("data"), PartitionSpec()
# A process keeps the programs of its last few kinds of run.
_KEPT = 4
_shared_optimizer = functools.lru_cache(_KEPT)(build_optimizer)


def _shared(make: Callable[["Trainer"], T]) -> "functools.cached_property[T]":
    """Makes a property that equal trainers compute only once between them, but for a plug-in."""
    cached = functools.lru_cache(_KEPT)(make)

    @functools.wraps(make)
    def get(trainer: "Trainer") -> T:
        return cached(trainer) if trainer.problem.is_built_in else make(trainer)

    return functools.cached_property(get)


class TrainState(flax.struct.PyTreeNode):
    """The devices' part of a run's state, which a checkpoint stores."""

    step: jax.Array
    params: Params
    optimizer: optax.OptState
    carry: Carry
    loss_scale: LossScale
    average: Params | None = None
    """The moving average of the trainable parameters, if the run keeps one."""
    average_weight: jax.Array | None = None
    """The sum of the weights of the steps in that average. It rises from 0 towards 1."""

    @property
    def model_params(self) -> Params:
        """The parameters to validate and to save as the model."""
        return self.params | (self.average or {})


def _sequence_keys(key: jax.Array, first: int | jax.Array, batch: Batch) -> jax.Array:
    indices_B = first + jnp.arange(len(batch["tokens"]))
    return jax.vmap(jax.random.fold_in, (None, 0))(key, indices_B)


def _join_microbatches(microbatches: PyTree) -> PyTree:
    return jax.tree.map(lambda x: x.swapaxes(0, 1).reshape(-1, *x.shape[2:]), microbatches)


@dataclasses.dataclass(frozen=True)
class Trainer:
    """Compiles a problem and an optimiser into sharded functions for training and validation.

    Trainers are equal if they would compile the same programs, and then they share them.
    """

    problem: Problem
    optimizer: optax.GradientTransformation
    schedule: Callable[[int], np.float32] = dataclasses.field(compare=False)
    mesh: Mesh
    batch_size: int
    accumulate: int = 1
    seed: int = dataclasses.field(default=0, compare=False)
    sparse: bool = False
    """Whether the optimiser was built to update only the batch's rows of the embedding table."""
    average_decay: float = 0.0
    """The decay of the weights' moving average, or 0 for none."""
    steps: int = dataclasses.field(default=0, compare=False)
    """The number of steps that the schedule is for."""
    head_factor: float | None = dataclasses.field(default=None, compare=False)
    """The head's learning rate over the encoder's, in place of the optimiser's own ratio."""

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
        average_decay: float = 0.0,
    ) -> "Trainer":
        """Builds a trainer with its optimiser and schedule.

        `settings.sparse` is ignored for a problem that trains no embedding table.
        """
        sparse = settings.sparse and problem.is_trainable(TABLE)
        sparse &= not problem.encoder.architecture.reads_bytes
        settings = dataclasses.replace(settings, sparse=sparse)
        optimizer = _shared_optimizer(
            settings.without_rates(), problem.encoder.execution.dtype, mesh
        )
        schedule = build_schedule(settings, steps)
        return cls(
            problem,
            optimizer,
            schedule,
            mesh,
            batch_size,
            accumulate,
            seed,
            sparse,
            average_decay,
            steps,
            settings.head_factor,
        )

    @property
    def peak_flops(self) -> float | None:
        """The FLOP/s of all the mesh's devices together, if their data sheet is known."""
        peak = peak_flops(
            self.mesh.devices.flat[0].device_kind, self.problem.encoder.execution.dtype
        )
        return peak and peak * self.mesh.size

    def _fresh_state(self, key: jax.Array, pretrained: Params | None = None) -> TrainState:
        params = self.problem.init(key)
        if pretrained is not None:
            params = jax.tree.map(lambda new, old: new if old is None else old, params, pretrained)
        trainable = self.problem.trainable(params)
        return TrainState(
            step=jnp.zeros((), jnp.int32),
            params=params,
            optimizer=self.optimizer.init(trainable),
            carry=self.problem.init_carry(self.batch_size),
            loss_scale=LossScale.create(self.problem.encoder.execution.dtype),
            average=trainable if self.average_decay else None,
            average_weight=jnp.zeros((), jnp.float32) if self.average_decay else None,
        )

    @_shared
    def _shapes(self) -> TrainState:
        return jax.eval_shape(self._fresh_state, jax.random.key(0))

    @_shared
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

    def init(self, pretrained: Params | None = None) -> TrainState:
        """Creates the state, already sharded. Parameters that are None in `pretrained` are new."""
        if pretrained is not None:
            pretrained = jax.tree.map(
                lambda sharding, x: None if x is None else to_global_array(x, sharding),
                self._shardings.params,
                pretrained,
            )
        factor = None if self.head_factor is None else np.float32(self.head_factor)
        return self._create(jax.random.key(self.seed), pretrained, factor)

    @_shared
    def _create(self) -> Callable[..., TrainState]:
        def create(key: jax.Array, pretrained: Params | None, factor: Any) -> TrainState:
            state = self._fresh_state(key, pretrained)
            if factor is None:
                return state
            return state.replace(optimizer=with_head_factor(state.optimizer, factor))

        return jax.jit(create, out_shardings=self._shardings)

    def fresh_parts(self, params: Params) -> TrainState:
        """Creates only the carry and the average of a state, which a branch may need anew."""

        def only_parts(state: TrainState) -> TrainState:
            return state.replace(params=None, optimizer=None)

        def create(params: Params) -> TrainState:
            return only_parts(self._fresh_state(jax.random.key(0), params))

        return jax.jit(create, out_shardings=only_parts(self._shardings))(params)

    @_shared
    def fresh_carry(self) -> Callable[[], Carry]:
        create = functools.partial(self.problem.init_carry, self.batch_size)
        return jax.jit(create, out_shardings=self._shardings.carry)

    def _split_microbatches(self, inputs: PyTree) -> PyTree:
        """Splits a batch into interleaved microbatches, so that no sequence leaves its device."""
        count = self.accumulate
        return jax.tree.map(lambda x: x.reshape(-1, count, *x.shape[1:]).swapaxes(0, 1), inputs)

    def _in_microbatches(
        self, function: Callable[..., PyTree], params: Params, *inputs: PyTree
    ) -> PyTree:
        """Maps `function` over microbatches, each of which the backward pass computes again."""

        # The weights are an argument, since `shard_map` cannot index an array that it closes over.
        def on_replica(params: Params, inputs: PyTree) -> PyTree:
            on_part = jax.checkpoint(lambda part: function(params, *part), prevent_cse=False)
            return _join_microbatches(jax.lax.map(on_part, self._split_microbatches(inputs)))

        if not has_whole_replicas(self.mesh):
            return on_replica(params, inputs)
        specs = (_REPLICATED, _BY_REPLICA), _BY_REPLICA
        return per_replica(self.mesh, on_replica, *specs)(params, inputs)

    def _gradients(
        self,
        params: Params,
        inputs: _Inputs,
        hparams: Hparams,
        scale: jax.Array,
        counts: dict[str, jax.Array] | None = None,
    ) -> tuple[Params, Terms, Carry]:
        """Differentiates the scaled mean loss. A microbatch needs the whole batch's `counts`."""

        def scaled_loss(trainable: Params) -> tuple[jax.Array, tuple[Terms, Carry]]:
            if self.problem.coupled and self.accumulate > 1:
                terms = self.problem.coupled_loss(
                    params | trainable, *inputs[1:], self._in_microbatches
                )
                carry = inputs[0]
            else:
                terms, carry = self.problem.loss(params | trainable, *inputs, hparams=hparams)
            averaged = terms
            if counts is not None:
                averaged = {name: Term(term.total, counts[name]) for name, term in terms.items()}
            return mean_loss(averaged) * scale, (terms, carry)

        gradients, outputs = jax.grad(scaled_loss, has_aux=True)(self.problem.trainable(params))
        return gradients, *outputs

    def _sum_over_replicas(self, gradients: Params) -> Params:
        """Sums gradients over the replicas. Like XLA, it sends matrices in the compute dtype."""
        dtype = self.problem.encoder.execution.dtype

        def summed(path: Any, x: jax.Array) -> jax.Array:
            sent = x.astype(dtype) if path_name(path).endswith("kernel") else x
            return jax.lax.psum(sent, "data").astype(x.dtype)

        return jax.tree.map_with_path(summed, gradients)

    def _accumulated_gradients(
        self, params: Params, inputs: _Inputs, hparams: Hparams, scale: jax.Array
    ) -> tuple[Params, Terms, Carry]:
        """Accumulates the gradient over `accumulate` microbatches.

        Unsharded replicas exchange only the final sum. A sharded model communicates for each
        microbatch.
        """
        # Only the counts of this call are used, so the compiler drops its pass through the model.
        batch_terms, _ = self.problem.loss(params, *inputs, hparams)
        counts = {name: term.count for name, term in batch_terms.items()}
        replicated = has_whole_replicas(self.mesh)

        def on_replica(params: Params, inputs: _Inputs, shared: Any) -> tuple[Params, Terms, Carry]:
            def add_microbatch(total: Params, microbatch: _Inputs) -> tuple[Params, Any]:
                gradients, *outputs = self._gradients(params, microbatch, *shared)
                return jax.tree.map(jnp.add, total, gradients), outputs

            zeros = jax.tree.map(jnp.zeros_like, self.problem.trainable(params))
            gradients, (terms, carry) = jax.lax.scan(
                add_microbatch, zeros, self._split_microbatches(inputs)
            )
            terms = jax.tree.map(jnp.sum, terms)
            if replicated:
                gradients, terms = self._sum_over_replicas(gradients), jax.lax.psum(terms, "data")
            return gradients, terms, _join_microbatches(carry)

        if not replicated:
            return on_replica(params, inputs, (hparams, scale, counts))
        specs = (_REPLICATED, _BY_REPLICA, _REPLICATED), (_REPLICATED, _REPLICATED, _BY_REPLICA)
        return per_replica(self.mesh, on_replica, *specs)(params, inputs, (hparams, scale, counts))

    def _if_finite(self, finite: jax.Array, update: Callable[..., PyTree], old: PyTree) -> PyTree:
        """Returns `update(*old)` or, after a gradient that is not finite, `old`.

        A branch would make a GPU wait for the host. On a CPU it is a selection that is slow, since
        XLA then copies the optimiser's moments before it overwrites them.
        """
        if self.mesh.size == 1 and self.mesh.devices.flat[0].platform == "cpu":
            return jax.lax.cond(finite, update, lambda *unchanged: unchanged, *old)
        return jax.tree.map(functools.partial(jnp.where, finite), update(*old), old)

    def _dense_update(
        self,
        state: TrainState,
        batch: Batch,
        hparams: Hparams,
        seed: jax.Array,
        learning_rate: jax.Array,
    ) -> tuple[TrainState, Metrics]:
        key = jax.random.fold_in(jax.random.key(seed), state.step)
        inputs = (state.carry, batch, _sequence_keys(key, 0, batch))
        at_once = self.accumulate == 1 or self.problem.coupled
        differentiate = self._gradients if at_once else self._accumulated_gradients
        gradients, terms, carry = differentiate(
            state.params, inputs, hparams, state.loss_scale.value
        )
        gradients = jax.tree.map(lambda x: x / state.loss_scale.value, gradients)
        loss, norm = mean_loss(terms), optax.tree.norm(gradients)
        finite = jnp.isfinite(loss) & jnp.isfinite(norm)

        def descend(trainable: Params, optimizer: optax.OptState, old: Carry) -> PyTree:
            direction, optimizer = self.optimizer.update(gradients, optimizer, trainable)
            updated = jax.tree.map(lambda x, step: x - learning_rate * step, trainable, direction)
            return updated, optimizer, jax.tree.map(lambda x, y: x.astype(y.dtype), carry, old)

        old = self.problem.trainable(state.params), state.optimizer, state.carry
        updated, optimizer, carry = self._if_finite(finite, descend, old)
        scale = state.loss_scale.adjusted(finite)
        metrics = {"loss": loss, "grad_norm": norm, "tokens": batch["real"].sum()}
        if scale.dynamic:
            metrics["loss_scale"] = scale.value
        changes = {"optimizer": optimizer, "carry": carry, "loss_scale": scale}
        return state.replace(step=state.step + 1, params=state.params | updated, **changes), metrics

    def _sparse_update(
        self, state: TrainState, batch: Batch, *rest: Any
    ) -> tuple[TrainState, Metrics]:
        small_state, batch, ids = gather_rows(state, batch)
        small_state, metrics = self._dense_update(small_state, batch, *rest)
        return scatter_rows(state, small_state, ids), metrics

    def _update(self, state: TrainState, *inputs: Any) -> tuple[TrainState, Metrics]:
        update = self._sparse_update if self.sparse else self._dense_update
        new, metrics = update(state.replace(average=None), *inputs)
        if state.average is None:
            return new, metrics
        # Dividing by the sum of the weights keeps the first, random parameters out of the average.
        weight = self.average_decay * state.average_weight + (1 - self.average_decay)  # type: ignore[operator]
        trainable, share = self.problem.trainable(new.params), (1 - self.average_decay) / weight
        average = optax.incremental_update(trainable, state.average, share)
        return new.replace(average=average, average_weight=weight), metrics

    @_shared
    def param_norm(self) -> Callable[[Params], jax.Array]:
        """The jitted norm of the trainable parameters. It is apart, since few steps log it."""
        return jax.jit(lambda params: optax.tree.norm(self.problem.trainable(params)))

    @_shared
    def update(self) -> jax.stages.Wrapped:
        """The jitted step: `(state, batch, hparams, seed, learning_rate) -> (state, metrics)`.

        The old state is donated. The seed and the learning rate are arguments, so that runs which
        differ only in those share one compiled program.
        """
        replicated = NamedSharding(self.mesh, PartitionSpec())
        by_batch = NamedSharding(self.mesh, ROWS)
        return jax.jit(
            self._update,
            in_shardings=(self._shardings, by_batch, replicated, replicated, replicated),
            out_shardings=(self._shardings, replicated),
            donate_argnums=0,
            compiler_options=compiler_options(self.mesh),
        )

    @_shared
    def validate(self) -> Callable[[Params, Carry, Batch, int], tuple[Terms, Carry]]:
        """The jitted validation step: `(params, carry, batch, first_index) -> (terms, carry)`.

        Masks depend only on a sequence's index in the data, so every run is judged on the same
        ones.
        """

        def terms(params: Params, carry: Carry, batch: Batch, first: int) -> tuple[Terms, Carry]:
            keys_B = _sequence_keys(jax.random.key(0), first, batch)
            return self.problem.loss(
                params, carry, batch, keys_B, self.problem.hparams, train=False
            )

        by_batch = NamedSharding(self.mesh, ROWS)
        replicated = NamedSharding(self.mesh, PartitionSpec())
        return jax.jit(
            terms,
            in_shardings=(self._shardings.params, by_batch, by_batch, replicated),
            out_shardings=(replicated, by_batch),
        )
