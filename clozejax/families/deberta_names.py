"""DeBERTa-v2 and v3 in Hugging Face files, where both have the type `deberta-v2`."""

import dataclasses
from typing import Any

from clozejax.errors import require
from clozejax.families.bert_names import BERT, BERT_SETTINGS, EMBEDDINGS
from clozejax.families.published import BLOCK, CLASSIFIER, POOLER, Names, block, task_heads


def _listed(value: str | list[str] | None) -> list[str]:
    return [x.strip() for x in value.lower().split("|")] if isinstance(value, str) else value or []


def _read(config: dict[str, Any], fields: dict[str, Any]) -> dict[str, Any]:
    embedding_width, max_distance = (
        config.get("embedding_size"),
        config.get("max_relative_positions", -1),
    )
    size = fields["convolution"]
    terms = " ".join(x for x in ("c2p", "p2c") if x in _listed(config.get("pos_att_type")))
    relative = bool(fields["relative"] and terms)
    require(size % 2 or not size, f"has conv_kernel_size={size}; only odd sizes are supported.")
    require(
        embedding_width is None or embedding_width > 0,
        f"has embedding_size={embedding_width}, which is out of range.",
    )
    return {
        "embedding_width": 0 if embedding_width in (None, fields["width"]) else embedding_width,
        "terms": terms,
        "relative": relative,
        "buckets": max(config.get("position_buckets", 0), 0),
        "max_distance": max_distance if max_distance > 0 else fields["max_positions"],
        "distance_norm": relative and "layer_norm" in _listed(config.get("norm_rel_ebd")),
        "tied_output": fields["tied_output"] or not config.get("legacy", True),
    }


def _write(architecture: Any) -> dict[str, Any]:
    return {
        "embedding_size": architecture.word_width,
        "pos_att_type": architecture.terms.split(),
        "position_buckets": architecture.buckets or -1,
        "max_relative_positions": architecture.max_distance,
        "norm_rel_ebd": "layer_norm" if architecture.distance_norm else "none",
    }


def _renamed(config: dict[str, Any]) -> Names:
    """Maps the names of DeBERTa's newer word head to BERT's, if the config asks for that head.

    The published checkpoints hold this head too, but it was trained behind layers that neither
    `transformers` nor we run. So, as in `transformers`, it is ignored unless `legacy` is false.
    """
    parts = {"dense": "transform.dense", "LayerNorm": "transform.LayerNorm", "bias": "bias"}
    names = {f"lm_predictions.lm_head.{x}": f"cls.predictions.{y}" for x, y in parts.items()}
    return {} if config.get("legacy", True) else names


DEBERTA = dataclasses.replace(
    BERT,
    stem="DebertaV2",
    prefix="deberta",
    settings=BERT_SETTINGS
    | {
        "vocab_size": ("vocab_size", 128100),
        "width": ("hidden_size", 1536),
        "layers": ("num_hidden_layers", 24),
        "heads": ("num_attention_heads", 24),
        "ffn_width": ("intermediate_size", 6144),
        "norm_epsilon": ("layer_norm_eps", 1e-7),
        "token_types": ("type_vocab_size", 0),
        "pooler_activation": ("pooler_hidden_act", "gelu"),
        "absolute": ("position_biased_input", True),
        "relative": ("relative_attention", False),
        "shared_keys": ("share_att_key", False),
        "convolution": ("conv_kernel_size", 0),
        "convolution_activation": ("conv_act", "tanh"),
    },
    fixed=BERT.fixed | {"encoder": "deberta", "positions": "relative"},
    other_keys={
        "embedding_size": int | None,
        "max_relative_positions": int,
        "position_buckets": int,
        "pos_att_type": str | list[str] | None,
        "norm_rel_ebd": str | None,
        "legacy": bool,
    },
    read=_read,
    write=_write,
    renamed=_renamed,
    encoder=EMBEDDINGS
    | {
        "embeddings.embed_proj": "embedding_projection dense",
        "encoder.rel_embeddings.weight": "distance_embedding",
        "encoder.LayerNorm": "distance_embedding_norm norm",
        "encoder.conv.conv": "convolution dense",
        "encoder.conv.LayerNorm": "convolution_norm norm",
        "encoder.layer.{}.attention.self.pos_key_proj": BLOCK + "attention/distance_key dense",
        "encoder.layer.{}.attention.self.pos_query_proj": BLOCK + "attention/distance_query dense",
    }
    | block(
        "encoder.layer.{}.",
        "attention.self.query_proj attention.self.key_proj attention.self.value_proj "
        "attention.output.dense attention.output.LayerNorm "
        "intermediate.dense output.dense output.LayerNorm",
    ),
    pooler={},
    heads={"ForMaskedLM": BERT.heads["ForMaskedLM"]},
    task_heads=task_heads({"pooler.dense": POOLER, "classifier": CLASSIFIER}),
    required={"conv_groups": 1},
)
