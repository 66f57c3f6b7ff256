"""What a run will cost, from shapes alone: no weight is made, and the mesh need not exist."""

import collections
import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AbstractMesh

from clozejax.devices.mesh import axis_sizes, check_batch, path_name
from clozejax.families import build_encoder, family_of
from clozejax.families.family import Encoder, Work
from clozejax.layers.architecture import Architecture, Batch, Params
from clozejax.layers.dropout import row_seeds
from clozejax.problems.objectives import Objective
from clozejax.problems.problem import Carry, Knobs, Problem, Term, Terms, mean_loss
from clozejax.runs.corpora import named_tokenizer
from clozejax.runs.pretraining import objective_of
from clozejax.runs.run import execution_of, trainer_of
from clozejax.spec.keys import RunSpec
from clozejax.spec.resolve import adopt, fitted, new_architecture
from clozejax.store.locate import open_model
from clozejax.text.layout import Layout, Specials, stack_rows
from clozejax.text.spelling import Lexicon
from clozejax.training.step import Trainer

_PARTS = {"characters": "character_cnn", "forward": "forward_tower", "backward": "backward_tower"}


@dataclasses.dataclass(frozen=True)
class Plan:
    parameters: int
    parameters_by_part: dict[str, int]
    flops_per_token: int
    bytes_per_device: int
    bytes_by_kind: dict[str, int]
    mesh: dict[str, int]
    precision: str


def blank_layout(template: str, shape: Architecture) -> Layout:
    """A layout that gives rows of the right shapes, for when there is no tokenizer yet."""
    lexicon = Lexicon([""] * 5, 0, (2, 3), 1) if shape.spelt else None
    return Layout(template, Specials(0, 2, 3, 4, 1, (0, 1, 2, 3, 4)), lexicon)


def blank_batch(layout: Layout, rows: int, length: int) -> Batch:
    """With all that any objective reads."""
    row = layout.pack([layout.lay_out([[0]])], length) | {"history": np.zeros((), np.int32)}
    return stack_rows([row | dict.fromkeys(("paired", "random_next"), np.zeros(1, bool))], rows)


@dataclasses.dataclass(frozen=True)
class _Headless(Problem):
    """A task's encoder. Its head is small, and depends on the data."""

    encoder: Encoder
    layout: Layout
    frozen: bool

    def learns(self, part: str) -> bool:
        return not self.frozen and part != "characters"

    def init(self, key: jax.Array) -> Params:
        return dict(self.encoder.init(key, blank_batch(self.layout, 1, 4))["params"])

    def loss(
        self,
        params: Params,
        carry: Carry,
        batch: Batch,
        keys_B: jax.Array,
        knobs: Knobs,
        train: bool = True,
    ) -> tuple[Terms, Carry]:
        features: Any = self.encoder.apply({"params": self.held(params)}, batch, row_seeds(keys_B))
        return {"features": Term(features.tokens.astype(jnp.float32).sum(), 1)}, carry


def problem_of(spec: RunSpec, devices: int) -> tuple[RunSpec, Objective | _Headless]:
    """The spec as `init_from` settles it, and its problem, with neither data nor weights."""
    if spec.init_from:
        start = open_model(spec.init_from, weights=False).description
        spec = adopt(spec, start.architecture, start.objective)
        spec = spec.changed({"optimizer.learning_rate": spec.optimizer.learning_rate or 1.0})
        shape, template = fitted(spec, start.architecture), start.layout
    else:
        settings = spec.tokenizer
        size = named_tokenizer(settings.path).vocab_size if settings.path else settings.vocab_size
        shape = new_architecture(spec, size)
        template = family_of(shape).template
    encoder = build_encoder(shape, execution_of(spec, shape, devices=devices))
    layout = blank_layout(template, shape)
    if spec.pretrains:
        return spec, objective_of(spec, encoder, layout)
    return spec, _Headless(encoder, layout, spec.task.frozen)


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


def _activation_bytes(trainer: Trainer, problem: Objective | _Headless, length: int) -> int:
    """What the backward pass keeps, and the largest of what exists only for a moment."""
    shape, execution = problem.encoder.architecture, problem.encoder.execution
    rows = trainer.batch_size // execution.shards // trainer.accumulate
    params = jax.eval_shape(problem.init, jax.random.key(0))

    def kept(params: Params, rows: int) -> Any:
        inputs = (problem.init_carry(rows), blank_batch(problem.layout, rows, length))
        keys = jax.random.split(jax.random.key(0), rows)
        return jax.vjp(
            lambda x: mean_loss(problem.loss(x, *inputs, keys, problem.knobs)[0]), params
        )

    # The difference between two rows and one leaves out the weights, which are counted apart.
    one, two = (_bytes(jax.eval_shape(lambda x, n=n: kept(x, n)[1], params)) for n in (1, 2))
    heads = shape.score_maps
    scores, logits = heads * length**2, length * max(shape.clusters) / execution.loss_chunks
    return round(rows * (two - one + 2 * 4 * max(scores, logits)) / trainer.mesh.shape["tensor"])


def plan(spec: RunSpec, devices: int | None) -> Plan:
    devices = devices or abs(math.prod(vars(spec.mesh).values()))
    sizes = axis_sizes(**vars(spec.mesh), devices=devices)
    mesh: Any = AbstractMesh(tuple(sizes.values()), tuple(sizes))
    check_batch(mesh, spec.train.batch_size, spec.train.accumulate)
    spec, problem = problem_of(spec, devices)
    trainer, length = trainer_of(spec, problem, mesh, 1), spec.length
    state = trainer.abstract_state

    parts: collections.Counter[str] = collections.Counter()
    for path, array in jax.tree.leaves_with_path(state.params):
        parts[_part(path_name(path))] += array.size
    learning = [part for name, part in state.params.items() if problem.learns(name)]
    memory = {
        "parameters": _bytes(state.params),
        "gradients": _bytes(learning) * (1 + (trainer.accumulate > 1)),
        "optimizer": _bytes(state.optimizer),
        "activations": _bytes(state.carry) + _activation_bytes(trainer, problem, length),
    }
    shape = problem.encoder.architecture
    work = problem.work(length) if isinstance(problem, Objective) else Work(length)
    return Plan(
        parameters=parts.total(),
        parameters_by_part=dict(parts),
        flops_per_token=family_of(shape).flops_per_token(shape, work),
        bytes_per_device=sum(memory.values()),
        bytes_by_kind=memory,
        mesh=sizes,
        precision=str(problem.encoder.execution.dtype),
    )
