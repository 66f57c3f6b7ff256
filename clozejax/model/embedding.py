"""One vector for each text."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from clozejax.devices.replicas import Program
from clozejax.errors import InputError, flag
from clozejax.families.family import Encoder
from clozejax.layers.architecture import Batch, Params
from clozejax.layers.pooling import marked_by_text, normalize, pool
from clozejax.model.runner import Request, Runner
from clozejax.text.pooling_config import PoolingConfig
from clozejax.text.tokenizer import Tokenizer

POOLS = ("mean", "max", "cls")


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _pooled(encoder: Encoder, layer: int, mode: str, params: Params, batch: Batch) -> jax.Array:
    features: Any = encoder.apply({"params": params}, batch, all_layers=layer != -1)
    x_BLD = (features.tokens if layer == -1 else features.layers[layer]).astype(jnp.float32)
    return pool(x_BLD, marked_by_text(batch), mode)


@dataclasses.dataclass(frozen=True)
class Embedder:
    runner: Runner
    encoder: Encoder
    tokenizer: Tokenizer

    def _program(self, layer: int, mode: str) -> Program:
        return Program(_pooled, (self.encoder, layer, "max" if mode == "max" else "mean"))

    def in_windows(self, texts: Sequence[str], prompt: str, layer: int, mode: str) -> np.ndarray:
        """Pools each text's own tokens, through as many windows as it takes. No text gives 0."""
        config = self.encoder.architecture
        if not -config.depth <= layer < config.depth:
            raise InputError(f"There is no layer {layer}: this model has 0 to {config.depth - 1}.")
        if mode not in POOLS:
            raise InputError(f"The pooling must be one of {', '.join(POOLS)}, not {mode!r}.")
        if mode == "cls" and config.causal:
            raise InputError(
                "This model's first token sees none of the text. "
                f"Use {flag('pool', 'mean')} or max."
            )
        encoded = self.tokenizer.encode([prompt + text if text.strip() else "" for text in texts])
        vectors = np.zeros((len(texts), config.width), np.float32)
        if mode == "max":
            vectors[[index for index, tokens in enumerate(encoded) if len(tokens)]] = -np.inf
        requests = (
            Request(x, x.sequence, x.sequence.pool_positions if mode == "cls" else x.owned)
            for x in self.runner.windows(encoded)
        )
        for request, vector in self.runner.run_packed(self._program(layer, mode), requests):
            index = request.key.text
            if mode == "max":
                vectors[index] = np.maximum(vectors[index], vector)
            else:
                vectors[index] += vector * (len(request.key.owned) / len(encoded[index]))
        return vectors

    def as_published(self, texts: Sequence[str], prompt: str, pooling: PoolingConfig) -> np.ndarray:
        """Embeds as sentence-transformers does, which pools special tokens and cuts long texts."""
        pooling.check(f"`embed` can pool in another way, with {flag('pool')}.")
        length = min(pooling.max_length, self.runner.max_length)
        runner = dataclasses.replace(self.runner, max_length=length)
        sequences = pooling.examples(self.tokenizer, runner.template, texts, prompt, length)
        requests = (Request(index, *sequence) for index, sequence in enumerate(sequences))
        vectors = np.zeros((len(texts), self.encoder.architecture.width), np.float32)
        for request, vector in runner.run_packed(self._program(-1, pooling.pool), requests):
            vectors[request.key] = vector
        vectors = normalize(vectors) if pooling.normalize else vectors
        return np.ascontiguousarray(vectors[:, : pooling.truncate_dim])
