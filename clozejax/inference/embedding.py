"""One vector for each text."""

import dataclasses
import functools
import logging
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from clozejax.errors import InputError
from clozejax.inference.batching import Request, Runner
from clozejax.layers.architecture import Batch, Params
from clozejax.layers.basic import Layer, einsum, gather
from clozejax.store.huggingface.pooling_files import Pipeline
from clozejax.text.tokenizer import Encoded, Tokenizer

log = logging.getLogger(__name__)

POOLS = ("mean", "max", "cls")


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _pooled(encoder: Layer, layer: int, pool: str, params: Params, batch: Batch) -> jax.Array:
    features: Any = encoder.apply({"params": params}, batch, all_layers=layer != -1)
    x_BLD = (features.tokens if layer == -1 else features.layers[layer]).astype(jnp.float32)
    if pool == "cls":
        return gather(x_BLD, batch["anchors"]).mean(2)
    numbers_S1 = jnp.arange(1, batch["used"].shape[1] + 1)[:, None]
    pooled_BSL = (batch["segment_ids"][:, None] == numbers_S1) & batch["marked"][:, None]
    if pool == "max":
        return jnp.where(pooled_BSL[..., None], x_BLD[:, None], -jnp.inf).max(2)
    shares_BSL = pooled_BSL / jnp.maximum(pooled_BSL.sum(2, keepdims=True), 1)
    return einsum("bsl,bld->bsd", shares_BSL, x_BLD)


def embed_texts(
    runner: Runner, encoder: Layer, texts: Sequence[Encoded], layer: int, pool: str
) -> np.ndarray:
    """Pools over the text's own tokens, through as many windows as it takes. No text gives 0."""
    shape = encoder.architecture
    layers = shape.depth
    if not -layers <= layer < layers:
        raise InputError(f"There is no layer {layer}: this model has 0 to {layers - 1}.")
    if pool not in POOLS:
        raise InputError(f"The pooling must be one of {', '.join(POOLS)}, not {pool!r}.")

    vectors = np.zeros((len(texts), shape.width), np.float32)
    if pool == "max":
        vectors[[index for index, text in enumerate(texts) if len(text)]] = -np.inf
    requests = (Request(view, view.example, view.owned) for view in runner.views(texts))
    for request, vector in runner.run(functools.partial(_pooled, encoder, layer, pool), requests):
        index = request.key.text
        if pool == "max":
            vectors[index] = np.maximum(vectors[index], vector)
        else:
            vectors[index] += vector * (len(request.marked) / len(texts[index]))
    return vectors


def embed_as_published(
    runner: Runner,
    encoder: Layer,
    tokenizer: Tokenizer,
    texts: Sequence[str],
    recipe: dict[str, Any],
) -> np.ndarray:
    """As sentence-transformers does: special tokens are pooled too, and long texts are cut."""
    pipeline = Pipeline(**recipe)
    if pipeline.unsupported:
        raise InputError(
            f"This model's own pooling uses {pipeline.unsupported}, so clozejax cannot follow it. "
            "Choose a pooling with --pool."
        )
    runner = dataclasses.replace(runner, max_length=min(pipeline.max_length, runner.max_length))
    layout, room = runner.layout, runner.layout.room(runner.max_length)
    prompted = (pipeline.prompt + text for text in ["", *texts])
    prompt, *encoded = tokenizer.ids([t.lower() if pipeline.lowercase else t for t in prompted])
    if cut := sum(len(ids) > room for ids in encoded):
        log.warning(
            "%d text(s) were cut to %d tokens, as this model's own pooling asks. "
            "--pool mean covers them whole.",
            *(cut, runner.max_length),
        )
    skipped = layout.length([prompt]) - 1 if pipeline.prompt and not pipeline.include_prompt else 0

    def request(index: int) -> Request:
        example = layout.lay_out([encoded[index][:room]])
        pooled = range(min(skipped, len(example) - 1), len(example))
        # Their class token is the first that is pooled, wherever the model keeps its own.
        return Request(index, example, pooled[:1] if pipeline.pool == "cls" else pooled)

    vectors = np.zeros((len(texts), encoder.architecture.width), np.float32)
    function = functools.partial(_pooled, encoder, -1, "max" if pipeline.pool == "max" else "mean")
    for done, vector in runner.run(function, map(request, range(len(texts)))):
        vectors[done.key] = vector
    if pipeline.normalize:
        vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
    return np.ascontiguousarray(vectors[:, : pipeline.truncate_dim])
