"""ModernBERT in Hugging Face files. An export has the keys of `transformers` 4, which 5 reads."""

from typing import Any

from clozejax.errors import require
from clozejax.families.published import BLOCK, CLASSIFIER, POOLER, HFMapping, task_heads

_BIASES = ("attention_bias", "mlp_bias", "norm_bias", "classifier_bias")
_PREDICTION_HEAD = {"head.dense": POOLER, "head.norm": "pooler/norm norm"}


def _global_every(config: dict[str, Any], layers: int) -> int:
    if not (kinds := config.get("layer_types")):
        every = config.get("global_attn_every_n_layers", 3)
        require(every > 0, f"has global_attn_every_n_layers={every}, which is out of range.")
        return every
    indices = [index for index, kind in enumerate(kinds) if kind == "full_attention"]
    every = indices[1] if len(indices) > 1 else layers
    require(
        indices == list(range(0, layers, every)),
        f"has global attention in the blocks {indices}; only even steps from 0 are supported.",
    )
    return every


def _rope_base(config: dict[str, Any], kind: str, default: float) -> float:
    rope = (config.get("rope_parameters") or {}).get(kind) or {}
    rope = rope | (config.get("rope_scaling") or {})
    rope_type = rope.get("rope_type", rope.get("type", "default"))
    require(rope_type == "default", f"has rope_type={rope_type!r}; only 'default' is supported.")
    base = rope.get("rope_theta", default)
    require(
        type(base) in (int, float) and base > 0, f"has rope_theta={base!r}, not a positive number."
    )
    return float(base)


def _read(config: dict[str, Any], fields: dict[str, Any]) -> dict[str, Any]:
    biases = {bool(config.get(key)) for key in _BIASES}
    require(len(biases) == 1, f"has only some of {', '.join(_BIASES)}; all or none are supported.")
    pooling, window = fields["pooling"], config.get("local_attention", 128)
    if "sliding_window" in config:
        window = 2 * config["sliding_window"]
    require(pooling in ("cls", "mean"), f"has the unknown classifier_pooling={pooling!r}.")
    require(window > 1, f"has local_attention={window}; it must be 2 or more.")
    global_base = _rope_base(config, "full_attention", config.get("global_rope_theta", 160_000))
    local_base = config.get("local_rope_theta", 10_000) or global_base
    return {
        "bias": biases.pop(),
        "window": window // 2,
        "global_every": _global_every(config, fields["layers"]),
        "global_base": global_base,
        "local_base": _rope_base(config, "sliding_attention", local_base),
    }


def _write(architecture: Any) -> dict[str, Any]:
    return dict.fromkeys(_BIASES, architecture.bias) | {
        "local_attention": 2 * architecture.window,
        "global_attn_every_n_layers": architecture.global_every,
        "global_rope_theta": architecture.global_base,
        "local_rope_theta": architecture.local_base,
    }


MODERNBERT = HFMapping(
    stem="ModernBert",
    prefix="model",
    template="cls0* A0 sep0 | cls0* A0 sep0 B0 sep0",
    settings={
        "vocab_size": ("vocab_size", 50368),
        "width": ("hidden_size", 768),
        "layers": ("num_hidden_layers", 22),
        "heads": ("num_attention_heads", 12),
        "ffn_width": ("intermediate_size", 1152),
        "activation": ("hidden_activation", "gelu"),
        "word_activation": ("classifier_activation", "gelu"),
        "norm_epsilon": ("norm_eps", 1e-5),
        "dropout": ("embedding_dropout", 0.0),
        "attention_dropout": ("attention_dropout", 0.0),
        "activation_dropout": ("mlp_dropout", 0.0),
        "max_positions": ("max_position_embeddings", 8192),
        "pooling": ("classifier_pooling", "cls"),
        "tied_output": ("tie_word_embeddings", True),
    },
    fixed={"encoder": "modernbert", "positions": "rotary", "pre_norm": True, "zero_slot": False},
    other_keys={
        **dict.fromkeys(_BIASES, bool),
        **dict.fromkeys(["local_attention", "sliding_window", "global_attn_every_n_layers"], int),
        "global_rope_theta": float,
        "local_rope_theta": float | None,
        "layer_types": list[str] | None,
        "rope_parameters": dict[str, dict[str, str | float] | None] | None,
        "rope_scaling": dict | None,
    },
    read=_read,
    write=_write,
    encoder={
        "embeddings.tok_embeddings.weight": "embedding",
        "embeddings.norm": "embedding_norm norm",
        "layers.{}.attn_norm": BLOCK + "attention_norm later_norm",
        "layers.{}.attn.Wqkv": BLOCK + "attention/query,key,value dense",
        "layers.{}.attn.Wo": BLOCK + "attention/output dense",
        "layers.{}.mlp_norm": BLOCK + "ffn_norm norm",
        "layers.{}.mlp.Wi": BLOCK + "ffn/expand,linear dense",
        "layers.{}.mlp.Wo": BLOCK + "ffn/contract dense",
        "final_norm": "stack/final_norm norm",
    },
    pooler={},
    heads={
        "ForMaskedLM": {
            "head.dense": "head/transform dense",
            "head.norm": "head/norm norm",
            "decoder.bias": "head/bias",
        },
    },
    task_heads=dict.fromkeys(task_heads({}), _PREDICTION_HEAD | {"classifier": CLASSIFIER}),
    decoder="decoder",
    required={"decoder_bias": True},
    id_keys=("pad_token_id", "bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"),
)
