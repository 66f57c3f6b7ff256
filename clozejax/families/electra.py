"""ELECTRA (Clark et al., 2020): BERT, whose embeddings may be narrow. Only a generator has a head
that predicts words."""

import dataclasses
from typing import Any

from clozejax.errors import require
from clozejax.families.bert_names import BERT, BERT_SETTINGS, POOLER_IN_HEAD
from clozejax.families.published import CLASSIFIER, POOLER, task_heads


def _read(config: dict[str, Any], fields: dict[str, Any]) -> dict[str, Any]:
    width = config.get("embedding_size", 128)
    require(width > 0, f"has embedding_size={width}, which is out of range.")
    return {"embedding_width": 0 if width == fields["width"] else width}


ELECTRA = dataclasses.replace(
    BERT,
    stem="Electra",
    prefix="electra",
    settings=BERT_SETTINGS
    | {
        "width": ("hidden_size", 256),
        "heads": ("num_attention_heads", 4),
        "ffn_width": ("intermediate_size", 1024),
    },
    fixed=BERT.fixed | {"word_activation": "gelu", "pooler_activation": "gelu"},
    other_keys={"embedding_size": int},
    read=_read,
    write=lambda architecture: {"embedding_size": architecture.word_width},
    encoder=BERT.encoder | {"embeddings_project": "embedding_projection dense"},
    pooler={},
    heads={
        "ForMaskedLM": {
            "generator_predictions.dense": "head/transform dense",
            "generator_predictions.LayerNorm": "head/norm norm",
            "generator_lm_head.bias": "head/bias",
        },
    },
    task_heads=task_heads(
        POOLER_IN_HEAD, {"sequence_summary.summary": POOLER, "classifier": CLASSIFIER}
    ),
    decoder="generator_lm_head",
    summary_head="ForMultipleChoice",
)
