"""GPT-2 (Radford et al., 2019), the left-to-right baseline for scores of text.

The end-of-text token stands for every special token. It goes first, so the first word is scored.
"""

import dataclasses

import flax.linen as nn
import jax

from clozejax.families.family import Encoder, Family, WordHead, Work, block_weights
from clozejax.families.published import BLOCK, HFMapping, size_aliases
from clozejax.layers.architecture import Batch, ClassTokenArchitecture, Features
from clozejax.layers.attention import AttentionInputs
from clozejax.layers.basic import gather
from clozejax.layers.cross_entropy import OutputLayer
from clozejax.layers.dropout import Seeds, branch, dropout
from clozejax.layers.fused import MaskSpec
from clozejax.layers.stack import Stack


@dataclasses.dataclass(frozen=True)
class GPT2Architecture(ClassTokenArchitecture):
    token_types: int = 0

    @property
    def causal(self) -> bool:
        return True


class GPT2(Encoder):
    @nn.compact
    def __call__(self, batch: Batch, seeds_B: Seeds = None, all_layers: bool = False) -> Features:
        x_BLD = self.embed(batch, learned_positions=True).astype(self.execution.dtype)
        x_BLD, layers, _ = self.part(Stack, "stack")(
            dropout(x_BLD, self.architecture.dropout, branch(seeds_B, 0)),
            AttentionInputs.of(MaskSpec(batch["segment_ids"], ("up to",)), None),
            branch(seeds_B, 1),
            all_layers,
        )
        return Features(x_BLD, gather(x_BLD, batch["pool_positions"][..., 0]), layers)


class GPT2WordHead(WordHead):
    @nn.nowrap
    def output(self, table_VD: jax.Array) -> OutputLayer:
        return OutputLayer(table_VD)


def _multiply_adds(config: GPT2Architecture, work: Work) -> float:
    block = block_weights(config) + work.length * config.width
    return config.layers * block + work.targets * config.vocab_size * config.width


_GPT2 = HFMapping(
    stem="GPT2",
    prefix="transformer",
    template="cls0* A0 | cls0* A0 sep0 B0",
    boundary="<|endoftext|>",
    settings={
        "vocab_size": ("vocab_size", 50257),
        "width": ("n_embd", 768),
        "layers": ("n_layer", 12),
        "heads": ("n_head", 12),
        "ffn_width": ("n_inner", None),
        "activation": ("activation_function", "gelu_new"),
        "norm_epsilon": ("layer_norm_epsilon", 1e-5),
        "dropout": ("resid_pdrop", 0.1),
        "attention_dropout": ("attn_pdrop", 0.1),
        "max_positions": ("n_positions", 1024),
        "tied_output": ("tie_word_embeddings", True),
    },
    fixed={
        "encoder": "gpt2",
        "positions": "learned",
        "pre_norm": True,
        "bias": True,
        "zero_slot": False,
    },
    aliases=size_aliases("n_embd", "n_head", "n_layer")
    | {"max_position_embeddings": "n_positions"},
    read=lambda config, fields: {"ffn_width": fields["ffn_width"] or 4 * fields["width"]},
    write=lambda architecture: {"embd_pdrop": architecture.dropout},
    encoder={
        "wte.weight": "embedding",
        "wpe.weight": "position_embedding",
        "h.{}.ln_1": BLOCK + "attention_norm norm",
        "h.{}.attn.c_attn": BLOCK + "attention/query,key,value upright",
        "h.{}.attn.c_proj": BLOCK + "attention/output upright",
        "h.{}.ln_2": BLOCK + "ffn_norm norm",
        "h.{}.mlp.c_fc": BLOCK + "ffn/expand upright",
        "h.{}.mlp.c_proj": BLOCK + "ffn/contract upright",
        "ln_f": "stack/final_norm norm",
    },
    pooler={},
    heads={"LMHeadModel": {}},
    task_heads={},
    decoder="lm_head",
    required={
        "scale_attn_weights": True,
        "scale_attn_by_inverse_layer_idx": False,
        "add_cross_attention": False,
        "is_causal": True,
    },
)

FAMILY = Family(
    title="GPT-2",
    architecture=GPT2Architecture,
    encoder=GPT2,
    word_head=GPT2WordHead,
    template=_GPT2.template,
    objectives=("causal",),
    positions=("learned",),
    multiply_adds=_multiply_adds,
    published={"gpt2": _GPT2},
)
