"""Defines an exported model's inputs and outputs, and the JAX functions between them.

Each sequence holds one example, with padding on either side. The axis W is its words.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from clozejax.errors import InputError, flag, require
from clozejax.families import build_encoder
from clozejax.layers.architecture import Batch, Execution, Params
from clozejax.layers.basic import gather
from clozejax.layers.pooling import normalize, pool
from clozejax.objectives import build_objective
from clozejax.store.saved import SavedModel
from clozejax.tasks import TASKS
from clozejax.tasks.heads import LstmCrfHead, MeanHead, NormalizedMeanHead, PooledHead, WordsHead
from clozejax.tasks.parse.head import Chart, ChartHead
from clozejax.tasks.qa.heads import EndGivenStart, IndependentEnds, Pointers
from clozejax.tasks.task import Task
from clozejax.text.pooling_config import PoolingConfig
from clozejax.text.template import Template

Arrays = dict[str, jax.Array]


@dataclasses.dataclass(frozen=True)
class Signature:
    """What an exported graph takes and computes."""

    kind: str
    """The key of its entry in the README's `_FORMS`."""
    outputs: Callable[[Params, Batch], Arrays]
    max_length: int
    texts: int = 1
    """The number of texts in a sequence: 1, or 2 for a pair."""
    by_word: bool = False
    """Whether the graph must be told where words start."""
    shortest: int = 1
    pooling: PoolingConfig | None = None
    prompt_lengths: dict[str, int] = dataclasses.field(default_factory=dict)
    """The tokens that each prompt keeps out of the pooling, if `prompt_mask` must mark them."""
    windows: bool = False
    """Whether clozejax reads a long text in windows, where the graph reads one."""

    def inputs(self, model: SavedModel) -> list[str]:
        names = ["input_ids", "attention_mask"]
        if getattr(model.config.architecture, "token_types", 0) > 1:
            names.append("token_type_ids")
        if self.by_word:
            names.append("word_starts")
        if self.prompt_lengths:
            names.append("prompt_mask")
        return names


def batch_of(inputs: Arrays, template: Template, texts: int) -> Batch:
    """Converts a tokenizer's arrays to the batch that `template.pad` would give."""
    present_BL = inputs["attention_mask"] != 0
    tokens_BL, specials = inputs["input_ids"], template.specials
    marker_BL = present_BL & ((tokens_BL == specials.cls) | (tokens_BL == specials.sep))
    counts_BL, slots = jnp.cumsum(present_BL, 1), template.slots(texts)

    def position_of(slot: int) -> jax.Array:
        if slot in (0, len(slots) - 1):
            return (counts_BL if slot else present_BL).argmax(1)
        before = sum(name not in ("A", "B") for name, _, _ in slots[:slot])
        return (jnp.cumsum(marker_BL, 1) > before).argmax(1)

    # Whatever the caller pads with, it is then in the tables.
    tokens_BL, word_starts = (
        jnp.where(present_BL, tokens_BL, specials.pad),
        inputs.get("word_starts", 0) != 0,
    )
    if template.word_rule:
        word_starts = template.word_rule.word_starts(tokens_BL, jnp)
    return {
        "tokens": tokens_BL,
        "type_ids": jnp.where(present_BL, inputs.get("token_type_ids", 0), 0),
        "segment_ids": present_BL.astype(jnp.int32),
        "positions": jnp.maximum(counts_BL - 1, 0),
        "real": present_BL & ~marker_BL,
        "word_starts": word_starts,
        "prompt_mask": present_BL & (inputs.get("prompt_mask", 0) != 0),
        "pool_positions": jnp.stack(
            [position_of(index) for index, slot in enumerate(slots) if slot[2]], 1
        ),
    }


def _all_positions(batch: Batch) -> jax.Array:
    return jnp.broadcast_to(jnp.arange(batch["tokens"].shape[1]), batch["tokens"].shape)


def _unpadded(x_BLD: jax.Array, batch: Batch) -> jax.Array:
    return jnp.where(batch["segment_ids"][..., None] > 0, x_BLD, 0)


def _first_exceeding(counts_BL: jax.Array, batch: Batch) -> jax.Array:
    """Returns [B, W]: the first position at which a running count exceeds w."""
    return (counts_BL[:, None] > _all_positions(batch)[..., None]).argmax(-1)


def _words(batch: Batch) -> tuple[jax.Array, Batch]:
    """Returns how many words have begun at each position, and the batch with their first tokens."""
    begun_BL = jnp.cumsum(batch["word_starts"] & batch["real"], 1)
    is_word_BW = _all_positions(batch) < begun_BL[:, -1:]
    return begun_BL, {**batch, "word_at": _first_exceeding(begun_BL, batch), "is_word": is_word_BW}


def _pooled(task: Task, params: Params, batch: Batch) -> Arrays:
    # A choice's own `encode` wants all the options in one example. Here each is its own sequence.
    features, settings = Task.features(task, params, batch, None), task.settings
    scores_BC: Any = task.head.apply({"params": params["head"]}, features, batch, None)
    return {"logits": scores_BC * (settings.spread / settings.temperature) + settings.centre}


def _tokens(task: Task, params: Params, batch: Batch) -> Arrays:
    logits_BLC, _ = task.logits(params, {**batch, "word_at": _all_positions(batch)})
    return {"logits": _unpadded(logits_BLC, batch)}


def _chain(task: Task, params: Params, batch: Batch) -> Arrays:
    begun_BL, batch = _words(batch)
    emissions_BWC, transitions = task.logits(params, batch)
    logits_BLC = gather(emissions_BWC, jnp.maximum(begun_BL - 1, 0))
    return {"logits": _unpadded(logits_BLC, batch), "transitions": transitions}


def _chart(task: Task, params: Params, batch: Batch) -> Arrays:
    begun_BL, batch = _words(batch)
    word_continues_BL = jnp.pad((batch["real"] & ~batch["word_starts"])[:, 1:], [(0, 0), (0, 1)])
    last_tokens_BW = _first_exceeding(jnp.where(word_continues_BL, 0, begun_BL), batch)
    chart: Chart = task.logits(params, {**batch, "word_at": last_tokens_BW})
    posts_BPD, tags_BWT = (
        jnp.pad(x, [(0, 0), (0, 1), (0, 0)]) for x in (chart.posts_BPD, chart.tags_BWT)
    )
    spans_BPPC = chart.scores(posts_BPD[:, :, None], posts_BPD[:, None])
    posts_P = jnp.arange(posts_BPD.shape[1])
    is_span_BPP = (posts_P[:, None] < posts_P) & (posts_P <= begun_BL[:, -1:, None])
    return {
        "logits": jnp.where(is_span_BPP[..., None], spans_BPPC, 0),
        "tag_logits": jnp.where(batch["is_word"][..., None], tags_BWT, 0),
    }


def _pointers(task: Task, params: Params, batch: Batch) -> Arrays:
    markers_BL = jnp.cumsum((batch["segment_ids"] > 0) & ~batch["real"], 1)
    before_context = [name for name, _, _ in task.template.slots(2)].index("B") - 1
    context_BL = batch["real"] & (markers_BL >= before_context)
    pointers: Pointers = task.logits(
        params, {**batch, "is_word": context_BL, "span": batch["pool_positions"]}
    )
    if pointers.beam_BK is None:
        return {"logits": jnp.stack([pointers.start_BL, pointers.end_BL], -1)}
    names = ("logits", "starts", "end_logits", "null_logits")
    return dict(zip(names, (pointers.start_BL, *pointers[2:]), strict=True))  # type: ignore[arg-type]


class _Head(NamedTuple):
    kind: str
    outputs: Callable[[Task, Params, Batch], Arrays]
    by_word: bool = False
    shortest: int = 1


_HEADS: dict[type, _Head] = {
    PooledHead: _Head("number", _pooled),
    MeanHead: _Head("number", _pooled),
    NormalizedMeanHead: _Head("number", _pooled),
    WordsHead: _Head("tokens", _tokens),
    LstmCrfHead: _Head("chain", _chain, by_word=True, shortest=3),
    ChartHead: _Head("chart", _chart, by_word=True, shortest=3),
    IndependentEnds: _Head("ends", _pointers),
    EndGivenStart: _Head("beam", _pointers, shortest=5),
}


def _sentence_embedding(
    x_BLD: jax.Array, batch: Batch, pooling: PoolingConfig | None, skipped: int | jax.Array
) -> jax.Array:
    """Pools as `embed` does. The first `skipped` positions are a prompt that is not pooled."""
    if not pooling:
        return pool(x_BLD, batch["real"][:, None], "mean")[:, 0]
    positions_BL = batch["positions"]
    first_B1 = jnp.minimum(skipped, positions_BL.max(1, keepdims=True))
    mask_BL = positions_BL == first_B1 if pooling.pool == "cls" else positions_BL >= first_B1
    x_BD = pool(x_BLD, (mask_BL & (batch["segment_ids"] > 0))[:, None], pooling.pool)[:, 0]
    return (normalize(x_BD) if pooling.normalize else x_BD)[:, : pooling.truncate_dim]


def _encoder_signature(model: SavedModel, encoder: Any) -> Signature:
    model_config, template, pooling = model.config, model.template, model.config.pooling
    objective, skipped = None, 0
    if model_config.objective:
        objective = build_objective(encoder, template, model_config.objective_settings)
    prompt_lengths = {}
    if pooling and not pooling.unsupported:
        unpooled = functools.partial(pooling.unpooled_length, model.tokenizer, template)
        skipped = unpooled(pooling.prompt)
        lengths = {name: unpooled(prompt) for name, prompt in pooling.prompts.items()}
        prompt_lengths = lengths if set(lengths.values()) - {skipped} else {}

    def outputs(params: Params, batch: Batch) -> Arrays:
        x_BLD = encoder.apply({"params": params}, batch).tokens
        results = {"last_hidden_state": _unpadded(x_BLD, batch)}
        if not (pooling and pooling.unsupported):
            first = batch["prompt_mask"].sum(1, keepdims=True) if prompt_lengths else skipped
            results["sentence_embedding"] = _sentence_embedding(x_BLD, batch, pooling, first)
        if objective and objective.one_pass:
            nothing_BL = jnp.zeros_like(batch["real"])
            states_BLD = objective.states_at(params, batch, nothing_BL, _all_positions(batch))
            states_BLD, output = objective.apply_word_head(params, states_BLD)
            all_BLV = output.log_distribution(states_BLD)
            logprobs_BL = jax.vmap(gather)(all_BLV, batch["tokens"])
            results["token_logprobs"] = jnp.where(batch["real"], logprobs_BL, 0)
        return results

    kind = "states" if pooling and pooling.unsupported else "vectors"
    kind = "scores" if objective and objective.one_pass and not pooling else kind
    limit = min((pooling or model_config).max_length, model_config.max_length)
    return Signature(kind, outputs, limit, pooling=pooling, prompt_lengths=prompt_lengths)


def signature_of(model: SavedModel) -> Signature:
    """Returns the signature of a model's graph, and refuses a model that has no ONNX form."""
    architecture, settings = model.config.architecture, model.config.task
    require(
        not architecture.reads_bytes,
        "A character CNN reads each word's bytes, which a tokenizer.json cannot give, so it has no "
        f"ONNX form. Export it with {flag('format', 'orbax')}.",
    )
    # The translator unrolls a scan over weights, but not the `fori_loop` of a rolled-up stack.
    encoder = build_encoder(architecture, Execution(unroll=True))
    if settings is None:
        return _encoder_signature(model, encoder)
    task = TASKS[settings.name](encoder, model.template, settings)
    if not (head := _HEADS.get(type(task.head))):
        raise InputError(
            f"The ONNX export has no {settings.head} head for {settings.name}. Export this model "
            f"with {flag('format', 'orbax')}."
        )
    kind = head.kind
    if kind == "number" and settings.labels:
        kind = "labels" if settings.multi_label else "label"
    return Signature(
        "probability" if settings.sigmoid else kind,
        lambda params, batch: head.outputs(task, params, batch),
        settings.max_length,
        texts=task.num_texts,
        by_word=head.by_word,
        shortest=head.shortest,
        windows=settings.windows,
    )
