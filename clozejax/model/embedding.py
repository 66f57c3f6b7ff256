"""One vector for each text."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from clozejax.devices.replicas import Program
from clozejax.errors import InputError
from clozejax.layers.architecture import Batch, Params
from clozejax.layers.basic import Layer, gather
from clozejax.layers.pooling import pool_marked, unit
from clozejax.model.runner import Request, Runner
from clozejax.text.pooling_config import PoolingConfig
from clozejax.text.tokenizer import Encoded, Tokenizer

POOLS = ("mean", "max", "cls")


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _pooled(encoder: Layer, layer: int, pool: str, params: Params, batch: Batch) -> jax.Array:
    features: Any = encoder.apply({"params": params}, batch, all_layers=layer != -1)
    x_BLD = (features.tokens if layer == -1 else features.layers[layer]).astype(jnp.float32)
    if pool == "cls":
        return gather(x_BLD, batch["pool_positions"]).mean(2)
    return pool_marked(x_BLD, batch, pool)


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
    if pool == "cls" and shape.causal:
        raise InputError("This model's first token sees none of the text. Use --pool mean or max.")

    vectors = np.zeros((len(texts), shape.width), np.float32)
    if pool == "max":
        vectors[[index for index, text in enumerate(texts) if len(text)]] = -np.inf
    requests = (Request(view, view.example, view.owned) for view in runner.views(texts))
    for request, vector in runner.run(Program(_pooled, (encoder, layer, pool)), requests):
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
    pooling: PoolingConfig,
    prompt: str,
) -> np.ndarray:
    """As sentence-transformers does: special tokens are pooled too, and long texts are cut."""
    pooling.check("`embed` can pool in another way, with --pool.")
    runner = dataclasses.replace(runner, max_length=min(pooling.max_length, runner.max_length))
    examples = pooling.examples(tokenizer, runner.template, texts, prompt, runner.max_length)
    requests = (Request(index, *own) for index, own in enumerate(examples))
    vectors = np.zeros((len(texts), encoder.architecture.width), np.float32)
    program = Program(_pooled, (encoder, -1, "max" if pooling.pool == "max" else "mean"))
    for done, vector in runner.run(program, requests):
        vectors[done.key] = vector
    vectors = unit(vectors) if pooling.normalize else vectors
    return np.ascontiguousarray(vectors[:, : pooling.truncate_dim])
