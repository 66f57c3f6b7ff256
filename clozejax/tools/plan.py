"""Estimates what a run will cost. No weight is made, and the mesh need not exist."""

import collections
import dataclasses
import functools
import itertools
import logging
import math
from collections.abc import Callable, Iterator
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AbstractMesh, Mesh

from clozejax.devices.kernels import head_widths, kernel_for
from clozejax.devices.mesh import axis_sizes, check_batch, path_name, shardings
from clozejax.devices.targets import GPUS_PER_MACHINE
from clozejax.disk.json_text import JsonObject
from clozejax.errors import config_key
from clozejax.families import build_encoder, family_of
from clozejax.families.family import Encoder
from clozejax.layers.architecture import Architecture, Batch, Params, PyTree
from clozejax.layers.dropout import dropout_seeds
from clozejax.layers.fused import Kernel
from clozejax.objectives import Objective
from clozejax.problem import Carry, Hparams, Problem, Term, Terms, mean_loss
from clozejax.runs.corpora import named_tokenizer
from clozejax.runs.pretraining import objective_of
from clozejax.runs.setup import execution_of, trainer_of
from clozejax.spec.keys import RunSpec
from clozejax.spec.resolve import (
    architecture_for_run,
    inherit_from_model,
    new_architecture,
    with_family_recipe,
)
from clozejax.store.locate import open_model
from clozejax.text.spelling import Lexicon
from clozejax.text.template import SpecialIds, Template, stack_rows

log = logging.getLogger(__name__)

_PARTS = {"characters": "character_cnn", "forward": "forward_tower", "backward": "backward_tower"}
# Like a real kernel, this keeps only its inputs for the backward pass.
_KERNEL = Kernel("gpu", per_device=jax.checkpoint, interpret=True)
# JAX takes 75% of a GPU's memory, and a third of that is left for the compiler's own buffers.
_USABLE = 0.5


@dataclasses.dataclass(frozen=True)
class Fit:
    rows_per_device: int
    """The most sequences that one device can take at once, with this mesh and this `remat`."""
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
    batch_size: int
    mesh: dict[str, int]
    precision: str
    attention: str
    fit: Fit | None


def blank_template(pattern: str, architecture: Architecture) -> Template:
    """Returns a template that gives arrays of the right shapes, without a tokenizer."""
    lexicon = Lexicon([""] * 5, 0, (2, 3), 1) if architecture.reads_bytes else None
    return Template(pattern, SpecialIds(0, 2, 3, 4, 1, (0, 1, 2, 3, 4)), lexicon)


def blank_batch(template: Template, sequences: int, length: int) -> Batch:
    """Returns a batch with every field that any objective reads."""
    row = template.pack([template.lay_out([[0]])], length) | {"history": np.zeros((), np.int32)}
    return stack_rows(
        [row | dict.fromkeys(("paired", "random_next"), np.zeros(1, bool))], sequences
    )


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
    """Returns the spec as `init_from` settles it, and its problem, without data or weights."""
    if spec.starts_from:
        start = open_model(spec.starts_from, weights=False).config
        spec = inherit_from_model(with_family_recipe(spec, start), start)
        spec = spec.changed({"optimizer.learning_rate": spec.optimizer.learning_rate or 1.0})
        architecture, pattern = architecture_for_run(spec, start.architecture), start.layout
    else:
        settings = spec.tokenizer
        size = named_tokenizer(settings.path).vocab_size if settings.path else settings.vocab_size
        architecture = new_architecture(spec, size)
        pattern = family_of(architecture).template
    encoder = build_encoder(architecture, execution_of(spec, architecture, devices=devices))
    template = blank_template(pattern, architecture)
    if spec.pretrains:
        return spec, objective_of(spec, encoder, template)
    return spec, _Headless(encoder, template, bool(spec.task.frozen))


def _part(name: str) -> str:
    top, _, rest = name.partition("/")
    if top == "head" and rest.startswith(("output_embedding", "tail_")):
        return "output"
    return "embedding" if "embedding" in top else _PARTS.get(top, top)


def _bytes(tree: PyTree) -> int:
    """Counts the bytes that one device holds."""
    shapes = (
        (x.sharding.shard_shape(x.shape) if x.sharding else x.shape, x.dtype.itemsize)
        for x in jax.tree.leaves(tree)
    )
    return sum(math.prod(shape) * size for shape, size in shapes)


def _fuses(spec: RunSpec, architecture: Architecture, dtype: jnp.dtype) -> bool:
    """Says whether attention is fused. A plan in bfloat16 is for a device that has a kernel."""
    train = spec.train
    there = train.precision == "bfloat16" or kernel_for(dtype) is not None
    drops = architecture.attention_dropout and not spec.task.frozen
    suits = head_widths(architecture) <= set(_KERNEL.widths) and not architecture.has_attention_bias
    return train.fused_attention and there and suits and not drops


def _sequence_bytes(problem: Objective | _Headless, length: int, **changes: Any) -> float:
    """Counts what the backward pass keeps of a sequence, and the largest short-lived array."""
    architecture = problem.encoder.architecture
    execution = dataclasses.replace(problem.encoder.execution, shards=1, **changes)
    problem = dataclasses.replace(problem, encoder=build_encoder(architecture, execution))
    params = jax.eval_shape(problem.init, jax.random.key(0))

    def kept(params: Params, sequences: int) -> Any:
        inputs = (problem.init_carry(sequences), blank_batch(problem.template, sequences, length))
        keys = jax.random.split(jax.random.key(0), sequences)
        return jax.vjp(
            lambda x: mean_loss(problem.loss(params | x, *inputs, keys, problem.hparams)[0]),
            problem.trainable(params),
        )

    # The difference between two sequences and one leaves out the weights, which are counted apart.
    one, two = (_bytes(jax.eval_shape(lambda x, n=n: kept(x, n)[1], params)) for n in (1, 2))
    queries = length
    if not execution.kernel:
        queries = architecture.attention_maps * architecture.queries_at_once(length)
    scores = queries * length
    logits = length * max(architecture.clusters) / execution.loss_chunks
    return two - one + 2 * 4 * max(scores, logits)


def _abstract_mesh(sizes: dict[str, int]) -> Mesh:
    """Returns a mesh without devices, which serves wherever only shapes are computed."""
    return cast(Mesh, AbstractMesh(tuple(sizes.values()), tuple(sizes)))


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
        self.sequence_bytes: Callable[[bool], float] = functools.cache(self._sequence_bytes)

    def _sequence_bytes(self, remat: bool) -> float:
        kernel = _KERNEL if self.fused else None
        whole = _sequence_bytes(self.problem, self.spec.length, remat=remat, kernel=kernel)
        return whole / self.mesh["tensor"]

    def sequences(self, mesh: dict[str, int]) -> int:
        """Returns how many of a step's sequences one device has."""
        return self.spec.train.batch_size // (mesh["data"] * mesh["fsdp"])

    def by_kind(self, mesh: dict[str, int], accumulate: int, remat: bool) -> dict[str, int]:
        state = jax.tree.map(
            lambda x, sharding: x.update(sharding=sharding),
            self.state,
            shardings(_abstract_mesh(mesh), self.state),
        )
        sequences = self.sequences(mesh) // accumulate
        return {
            "parameters": _bytes(state.params),
            "gradients": _bytes(self.problem.trainable(state.params))
            * (2 if accumulate > 1 else 1),
            "optimizer": _bytes((state.optimizer, state.average)),
            "activations": _bytes(state.carry) + round(sequences * self.sequence_bytes(remat)),
        }

    def total(self, mesh: dict[str, int], accumulate: int, remat: bool) -> int:
        return sum(self.by_kind(mesh, accumulate, remat).values())

    def settings_by_cost(self) -> Iterator[tuple[dict[str, int], int, bool]]:
        """Yields each mesh, `accumulate` and `remat` that keeps the batch and `mesh.tensor`."""
        shards = self.mesh["data"] * self.mesh["fsdp"]
        within_machine = max(GPUS_PER_MACHINE // self.mesh["tensor"], self.mesh["fsdp"])
        # Accumulating costs least, then recomputing, then gathering weights from other machines.
        choices = sorted(
            itertools.product(
                (False, True), _divisors(self.sequences(self.mesh)), _divisors(shards)
            ),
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
            most = model.sequences(mesh) // accumulate + int(
                (budget - needed) // model.sequence_bytes(remat)
            )
            return Fit(most, accumulate, remat, mesh, needed)
    return None


def plan(spec: RunSpec, devices: int | None, memory: float | None = None) -> Plan:
    """Plans a run. With a device's `memory` in GiB, it also finds the settings that fit."""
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
        batch_size=spec.train.batch_size,
        mesh=model.mesh,
        precision=str(problem.encoder.execution.dtype),
        attention="fused" if model.fused else "plain",
        fit=_fit(model, memory) if memory else None,
    )


def report(spec: RunSpec, devices: int | None, memory: float | None) -> JsonObject:
    """Returns what `plan --json` prints."""
    planned = plan(spec, devices, memory)
    if spec.train.precision == "auto" and jax.default_backend() == "cpu":
        log.info("For a GPU or a TPU, add %s=bfloat16.", config_key("train.precision"))
    return dataclasses.asdict(planned)
