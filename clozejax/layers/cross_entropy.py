"""Cross-entropy over a vocabulary, without ever holding all the logits.

The targets are split into chunks along the sequence, which leaves the batch axis sharded as it was.
A chunk's gradients are computed while its logits exist, so nothing is stored or computed twice.
Chunks after the last target in the loss mask are skipped, so padding the targets costs little.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero, custom_vjp_primal_tree_values

from clozejax.layers.architecture import PyTree
from clozejax.layers.products import einsum
from clozejax.layers.softmax import peak_and_sum

_float32_einsum = functools.partial(einsum, preferred_element_type=jnp.float32)


class OutputLayer(NamedTuple):
    """The projection from hidden states to the vocabulary, with the losses that use it."""

    table_VD: jax.Array
    bias_V: jax.Array | None = None

    def logits(self, states: jax.Array) -> jax.Array:
        """Maps states [..., D] to float32 logits [..., V]."""
        table_VD = self.table_VD.astype(states.dtype)
        logits = _float32_einsum("...d,vd->...v", states, table_VD)
        return logits if self.bias_V is None else logits + self.bias_V

    @property
    def size(self) -> int:
        return len(self.table_VD)

    def log_distribution(self, states: jax.Array) -> jax.Array:
        """Maps states [..., D] to the log-probabilities of all tokens [..., V]."""
        return jax.nn.log_softmax(self.logits(states))

    def log_probabilities(
        self, states_BTD: jax.Array, labels_BT: jax.Array, loss_mask_BT: jax.Array, chunks: int
    ) -> jax.Array:
        """Returns each label's log-probability [B, T], and 0 outside the loss mask."""

        def one_chunk(_: None, states: jax.Array, labels: jax.Array, loss_mask: jax.Array) -> Any:
            # With the table first, and the labels' logits made apart, fewer arrays are copied.
            table_VD = self.table_VD.astype(states.dtype)
            logits_VC = _float32_einsum("vd,cd->vc", table_VD, states)
            label_logits_C = _float32_einsum("cd,cd->c", table_VD[labels], states)
            if self.bias_V is not None:
                logits_VC, label_logits_C = (
                    logits_VC + self.bias_V[:, None],
                    label_logits_C + self.bias_V[labels],
                )
            logprobs_C = jnp.minimum(label_logits_C - jax.nn.logsumexp(logits_VC, axis=0), 0)
            return None, jnp.where(loss_mask, logprobs_C, 0)

        return over_chunks(one_chunk, None, states_BTD, labels_BT, loss_mask_BT, chunks)[1]

    def loss(
        self,
        states_BTD: jax.Array,
        labels_BT: jax.Array,
        loss_mask_BT: jax.Array,
        chunks: int,
        shards: int = 1,
        mostly_full: bool = True,
    ) -> jax.Array:
        return cross_entropy(states_BTD, self, labels_BT, loss_mask_BT, chunks, shards, mostly_full)


def _split_chunks(x: jax.Array, chunks: int) -> jax.Array:
    """Reshapes [B, T, ...] to [chunks, C, ...], where C = B × T / chunks, padding with zeros."""
    x = jnp.pad(x, [(0, 0), (0, -x.shape[1] % chunks)] + [(0, 0)] * (x.ndim - 2))
    x = x.reshape(x.shape[0], chunks, -1, *x.shape[2:]).swapaxes(0, 1)
    return x.reshape(chunks, -1, *x.shape[3:])


def _join_chunks(x: jax.Array, batch_size: int, length: int) -> jax.Array:
    rest = x.shape[2:]
    return (
        x.reshape(len(x), batch_size, -1, *rest)
        .swapaxes(0, 1)
        .reshape(batch_size, -1, *rest)[:, :length]
    )


def _label_logits(logits_CV: jax.Array, labels_C: jax.Array) -> jax.Array:
    return jnp.take_along_axis(logits_CV, labels_C[:, None], axis=-1)[:, 0]


def over_chunks(
    function: Callable[[PyTree, jax.Array, jax.Array, jax.Array], tuple[PyTree, jax.Array]],
    sums: PyTree,
    states_BTD: jax.Array,
    labels_BT: jax.Array,
    loss_mask_BT: jax.Array,
    chunks: int,
    mostly_full: bool = False,
) -> tuple[PyTree, jax.Array]:
    """Scans `function(sums, states, labels, loss_mask) -> (sums, output)` over chunks of targets.

    The outputs of skipped chunks are zero. If the loss mask is `mostly_full`, a GPU skips none,
    since a loop of unknown length waits for the host at every iteration.
    """
    chunks = min(chunks, labels_BT.shape[1])
    parts = [_split_chunks(x, chunks) for x in (states_BTD, labels_BT, loss_mask_BT)]
    first = [part[0] for part in parts]
    if chunks == 1:
        sums, output = function(sums, *first)
        return sums, _join_chunks(output[None], *labels_BT.shape)

    def step(index: jax.Array, carry: tuple[Any, jax.Array]) -> tuple[Any, jax.Array]:
        sums, output = function(carry[0], *(part[index] for part in parts))
        return sums, jax.lax.dynamic_update_index_in_dim(carry[1], output, index, 0)

    shape = jax.eval_shape(function, sums, *first)[1]
    needed = jnp.where(parts[2].any(-1), jnp.arange(chunks) + 1, 0).max()
    if mostly_full:
        needed = jax.lax.platform_dependent(cuda=lambda: jnp.int32(chunks), default=lambda: needed)
    zeros = jnp.zeros((chunks, *shape.shape), shape.dtype)
    sums, outputs = jax.lax.fori_loop(0, needed, step, (sums, zeros))
    return sums, _join_chunks(outputs, *labels_BT.shape)


@functools.partial(jax.custom_vjp, nondiff_argnums=(4, 5, 6))
def cross_entropy(
    states_BTD: jax.Array,
    output: OutputLayer,
    labels_BT: jax.Array,
    loss_mask_BT: jax.Array,
    chunks: int,
    shards: int = 1,
    mostly_full: bool = True,
) -> jax.Array:
    """Returns the summed negative log-probability of the labels where `loss_mask_BT` is true.

    If the batch is sharded over `shards` devices, each keeps its own sums until the last chunk is
    done.
    """
    chex.assert_equal_shape([labels_BT, loss_mask_BT])
    return -output.log_probabilities(states_BTD, labels_BT, loss_mask_BT, chunks).sum()


def _loss_and_gradients(*arguments: Any) -> tuple[jax.Array, Any]:
    """Computes the loss and its gradients together, as the forward pass of `cross_entropy`.

    A table or a bias that is not being differentiated gets None, and costs no matrix product.
    """
    *arrays, chunks, shards, mostly_full = arguments
    states_BTD, output, labels_BT, loss_mask_BT = custom_vjp_primal_tree_values(arrays)
    trainable = OutputLayer(*(x.value if x and x.perturbed else None for x in arrays[1]))  # type: ignore[arg-type]
    # Without the barrier, XLA moves the cast into the loop and repeats it for every chunk.
    table_VD = jax.lax.optimization_barrier(output.table_VD.astype(states_BTD.dtype))
    shards = math.gcd(shards, len(labels_BT))

    def one_chunk(sums: Any, states: jax.Array, labels: jax.Array, loss_mask: jax.Array) -> Any:
        logits_CV = output._replace(table_VD=table_VD).logits(states)
        peak_C, total_C = (x[:, 0] for x in peak_and_sum(logits_CV))
        weights_CV = jnp.exp(logits_CV - peak_C[..., None])
        loss = jnp.where(loss_mask, jnp.log(total_C) + peak_C - _label_logits(logits_CV, labels), 0)
        is_label_CV = (labels[..., None] == jnp.arange(len(table_VD))) & loss_mask[..., None]
        error_CV = weights_CV * (loss_mask / total_C)[..., None] - is_label_CV
        cast_error_CV = error_CV.astype(states.dtype)
        loss_SC, states_SCD, loss_mask_SC, error_SCV = (
            x.reshape(shards, -1, *x.shape[1:]) for x in (loss, states, loss_mask * 1.0, error_CV)
        )
        gradient = trainable
        if trainable.table_VD is not None:
            table_SVD = _float32_einsum("scv,scd->svd", error_SCV.astype(states.dtype), states_SCD)
            gradient = gradient._replace(table_VD=table_SVD)
        if trainable.bias_V is not None:
            # On a CPU, a product sums the bias's long columns much faster than `sum` does.
            gradient = gradient._replace(bias_V=einsum("sc,scv->sv", loss_mask_SC, error_SCV))
        sums = jax.tree.map(jnp.add, sums, (loss_SC.sum(1), gradient))
        return sums, einsum("cv,vd->cd", cast_error_CV, table_VD)

    zeros = jax.tree.map(lambda x: jnp.zeros((shards, *x.shape)), (jnp.zeros(()), trainable))
    (loss_S, output_gradients), state_gradients = over_chunks(
        one_chunk, zeros, states_BTD, labels_BT, loss_mask_BT, chunks, mostly_full
    )
    return loss_S.sum(), (state_gradients, output_gradients)


def _scale_gradients(
    chunks: int, shards: int, mostly_full: bool, gradients: Any, scale: jax.Array
) -> tuple[Any, ...]:
    if isinstance(scale, SymbolicZero):
        return None, None, None, None
    state_gradients, output_gradients = jax.tree.map(
        lambda x: (x * scale).astype(x.dtype), gradients
    )
    # Summed last, so that XLA can send a tied table's two gradients as one.
    return state_gradients, jax.tree.map(lambda x: x.sum(0), output_gradients), None, None


cross_entropy.defvjp(_loss_and_gradients, _scale_gradients, symbolic_zeros=True)
