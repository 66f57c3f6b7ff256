"""What a run will cost, from shapes alone: no weight is made, and the mesh need not exist."""

import collections
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AbstractMesh

from clozejax.devices.kernels import head_widths, kernel_for
from clozejax.devices.mesh import axis_sizes, check_batch, path_name, shardings
from clozejax.devices.targets import GPUS_PER_MACHINE
from clozejax.families import build_encoder, family_of
from clozejax.families.family import Encoder
from clozejax.layers.architecture import Architecture, Batch, Params
from clozejax.layers.dropout import dropout_seeds
from clozejax.layers.fused import Kernel
from clozejax.objectives import Objective
from clozejax.problem import Carry, Hparams, Problem, Term, Terms, mean_loss
from clozejax.runs.corpora import named_tokenizer
from clozejax.runs.pretraining import objective_of
from clozejax.runs.run import execution_of, trainer_of
from clozejax.spec.keys import RunSpec
from clozejax.spec.resolve import adopt, fitted, new_architecture
from clozejax.store.locate import open_model
from clozejax.text.spelling import Lexicon
from clozejax.text.template import SpecialIds, Template, stack_rows

_PARTS = {"characters": "character_cnn", "forward": "forward_tower", "backward": "backward_tower"}
# Like a real kernel, this keeps only its inputs for the backward pass.
_KERNEL = Kernel("gpu", per_device=jax.checkpoint, interpret=True)
# JAX takes 75% of a GPU's memory, and a third of that is left for the compiler's own buffers.
_USABLE = 0.5


@dataclasses.dataclass(frozen=True)
class Fit:
    rows_per_device: int
    """The most that one device can take at once, with this mesh and this `remat`."""
    accumulate: int
    remat: bool
    mesh: dict[str, int]
    bytes_per_device: int


@dataclasses.dataclass(frozen=True)
class Plan:
    parameters: int
    parameters_by_part: dict[str, int]
    flops_per_token: int
    bytes_per_device: int
    bytes_by_kind: dict[str, int]
    mesh: dict[str, int]
    precision: str
    attention: str
    fit: Fit | None


def blank_template(pattern: str, shape: Architecture) -> Template:
    """A layout that gives rows of the right shapes, for when there is no tokenizer yet."""
    lexicon = Lexicon([""] * 5, 0, (2, 3), 1) if shape.reads_bytes else None
    return Template(pattern, SpecialIds(0, 2, 3, 4, 1, (0, 1, 2, 3, 4)), lexicon)


def blank_batch(template: Template, rows: int, length: int) -> Batch:
    """With all that any objective reads."""
    row = template.pack([template.lay_out([[0]])], length) | {"history": np.zeros((), np.int32)}
    return stack_rows([row | dict.fromkeys(("paired", "random_next"), np.zeros(1, bool))], rows)


@dataclasses.dataclass(frozen=True)
class _Headless(Problem):
    """A task's encoder. Its head is small, and depends on the data."""

    encoder: Encoder
    template: Template
    frozen: bool

    def is_trainable(self, part: str) -> bool:
        return not self.frozen and part != "characters"

    def init(self, key: jax.Array) -> Params:
        return dict(self.encoder.init(key, blank_batch(self.template, 1, 4))["params"])

    def loss(
        self,
        params: Params,
        carry: Carry,
        batch: Batch,
        keys_B: jax.Array,
        hparams: Hparams,
        train: bool = True,
    ) -> tuple[Terms, Carry]:
        features: Any = self.encoder.apply({"params": params}, batch, dropout_seeds(keys_B))
        return {"features": Term(features.tokens.astype(jnp.float32).sum(), 1)}, carry


def problem_of(spec: RunSpec, devices: int) -> tuple[RunSpec, Objective | _Headless]:
    """The spec as `init_from` settles it, and its problem, with neither data nor weights."""
    if spec.init_from:
        start = open_model(spec.init_from, weights=False).config
        spec = adopt(spec, start.architecture, start.objective)
        spec = spec.changed({"optimizer.learning_rate": spec.optimizer.learning_rate or 1.0})
        shape, pattern = fitted(spec, start.architecture), start.layout
    else:
        settings = spec.tokenizer
        size = named_tokenizer(settings.path).vocab_size if settings.path else settings.vocab_size
        shape = new_architecture(spec, size)
        pattern = family_of(shape).template
    encoder = build_encoder(shape, execution_of(spec, shape, devices=devices))
    template = blank_template(pattern, shape)
    if spec.pretrains:
        return spec, objective_of(spec, encoder, template)
    return spec, _Headless(encoder, template, spec.task.frozen)


def _part(name: str) -> str:
    top, _, rest = name.partition("/")
    if top == "head" and rest.startswith(("output_embedding", "tail_")):
        return "output"
    return "embedding" if "embedding" in top else _PARTS.get(top, top)


def _bytes(tree: Any) -> int:
    """On one device."""
    shapes = (
        (x.sharding.shard_shape(x.shape) if x.sharding else x.shape, x.dtype.itemsize)
        for x in jax.tree.leaves(tree)
    )
    return sum(math.prod(shape) * size for shape, size in shapes)


def _fuses(spec: RunSpec, shape: Architecture, dtype: Any) -> bool:
    """A plan that asks for bfloat16 is taken to be for a device that has a kernel."""
    train = spec.train
    there = train.precision == "bfloat16" or kernel_for(dtype) is not None
    drops = shape.attention_dropout and not spec.task.frozen
    suits = head_widths(shape) <= set(_KERNEL.widths) and not shape.has_attention_bias
    return train.fused_attention and there and suits and not drops


def _row_bytes(problem: Objective | _Headless, length: int, **changes: Any) -> float:
    """What the backward pass keeps, and the largest of what exists only for a moment."""
    shape = problem.encoder.architecture
    execution = dataclasses.replace(problem.encoder.execution, shards=1, **changes)
    problem = dataclasses.replace(problem, encoder=build_encoder(shape, execution))
    params = jax.eval_shape(problem.init, jax.random.key(0))

    def kept(params: Params, rows: int) -> Any:
        inputs = (problem.init_carry(rows), blank_batch(problem.template, rows, length))
        keys = jax.random.split(jax.random.key(0), rows)
        return jax.vjp(
            lambda x: mean_loss(problem.loss(params | x, *inputs, keys, problem.hparams)[0]),
            problem.trainable(params),
        )

    # The difference between two rows and one leaves out the weights, which are counted apart.
    one, two = (_bytes(jax.eval_shape(lambda x, n=n: kept(x, n)[1], params)) for n in (1, 2))
    queries = length if execution.kernel else shape.attention_maps * shape.queries_at_once(length)
    scores = queries * length
    return two - one + 2 * 4 * max(scores, length * max(shape.clusters) / execution.loss_chunks)


def _abstract_mesh(sizes: dict[str, int]) -> Any:
    return AbstractMesh(tuple(sizes.values()), tuple(sizes))


def _divisors(number: int) -> list[int]:
    return [divisor for divisor in range(1, number + 1) if number % divisor == 0]


class MemoryModel:
    """Estimates a device's memory for one config, with any mesh, accumulation and recomputation."""

    def __init__(self, spec: RunSpec, devices: int) -> None:
        self.mesh = axis_sizes(**vars(spec.mesh), devices=devices)
        check_batch(_abstract_mesh(self.mesh), spec.train.batch_size, spec.train.accumulate)
        self.spec, self.problem = problem_of(spec, devices)
        trainer = trainer_of(self.spec, self.problem, _abstract_mesh(self.mesh), 1)
        self.state, encoder = trainer.abstract_state, self.problem.encoder
        self.fused = _fuses(self.spec, encoder.architecture, encoder.execution.dtype)
        self.row: Callable[[bool], float] = functools.cache(self._row)

    def _row(self, remat: bool) -> float:
        kernel = _KERNEL if self.fused else None
        whole = _row_bytes(self.problem, self.spec.length, remat=remat, kernel=kernel)
        return whole / self.mesh["tensor"]

    def rows(self, mesh: dict[str, int]) -> int:
        """Returns how many of a step's sequences one device has."""
        return self.spec.train.batch_size // (mesh["data"] * mesh["fsdp"])

    def by_kind(self, mesh: dict[str, int], accumulate: int, remat: bool) -> dict[str, int]:
        state = jax.tree.map(
            lambda x, sharding: x.update(sharding=sharding),
            self.state,
            shardings(_abstract_mesh(mesh), self.state),
        )
        rows = self.rows(mesh) // accumulate
        return {
            "parameters": _bytes(state.params),
            "gradients": _bytes(self.problem.trainable(state.params)) * (1 + (accumulate > 1)),
            "optimizer": _bytes(state.optimizer),
            "activations": _bytes(state.carry) + round(rows * self.row(remat)),
        }

    def total(self, mesh: dict[str, int], accumulate: int, remat: bool) -> int:
        return sum(self.by_kind(mesh, accumulate, remat).values())

    def settings_by_cost(self) -> Iterator[tuple[dict[str, int], int, bool]]:
        """Yields each mesh, `accumulate` and `remat` that keeps the batch and `mesh.tensor`."""
        shards = self.mesh["data"] * self.mesh["fsdp"]
        within_machine = max(GPUS_PER_MACHINE // self.mesh["tensor"], self.mesh["fsdp"])
        # Accumulating costs least, then recomputing, then gathering weights from other machines.
        choices = sorted(
            itertools.product((False, True), _divisors(self.rows(self.mesh)), _divisors(shards)),
            key=lambda choice: choice[2] > within_machine,
        )
        for remat, accumulate, fsdp in choices:
            yield self.mesh | {"data": shards // fsdp, "fsdp": fsdp}, accumulate, remat


def _fit(model: MemoryModel, memory: float) -> Fit | None:
    """Returns the cheapest settings that fit by estimate."""
    budget = memory * 2**30 * _USABLE
    for mesh, accumulate, remat in model.settings_by_cost():
        needed = model.total(mesh, accumulate, remat)
        if needed <= budget:
            most = model.rows(mesh) // accumulate + int((budget - needed) // model.row(remat))
            return Fit(most, accumulate, remat, mesh, needed)
    return None


def plan(spec: RunSpec, devices: int | None, memory: float | None = None) -> Plan:
    """With a device's `memory` in GiB, also the settings that fit it."""
    model = MemoryModel(spec, devices or abs(math.prod(vars(spec.mesh).values())))
    spec, problem = model.spec, model.problem

    parts: collections.Counter[str] = collections.Counter()
    for path, array in jax.tree.leaves_with_path(model.state.params):
        parts[_part(path_name(path))] += array.size
    by_kind = model.by_kind(model.mesh, spec.train.accumulate, spec.train.remat)
    return Plan(
        parameters=parts.total(),
        parameters_by_part=dict(parts),
        flops_per_token=problem.flops_per_token(spec.length),
        bytes_per_device=sum(by_kind.values()),
        bytes_by_kind=by_kind,
        mesh=model.mesh,
        precision=str(problem.encoder.execution.dtype),
        attention="fused" if model.fused else "plain",
        fit=_fit(model, memory) if memory else None,
    )
