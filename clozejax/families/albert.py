"""ALBERT (Lan et al., 2020): BERT with narrow embeddings, and one block for all its layers."""

from clozejax.families.bert_names import BERT, BERT_SETTINGS, EMBEDDINGS, TEMPLATE
from clozejax.families.published import CLASSIFIER, POOLER, HFMapping, block, task_heads

ALBERT = HFMapping(
    stem="Albert",
    prefix="albert",
    template=TEMPLATE,
    settings=BERT_SETTINGS
    | {
        "vocab_size": ("vocab_size", 30000),
        "embedding_width": ("embedding_size", 128),
        "width": ("hidden_size", 4096),
        "heads": ("num_attention_heads", 64),
        "ffn_width": ("intermediate_size", 16384),
        "activation": ("hidden_act", "gelu_new"),
        "dropout": ("hidden_dropout_prob", 0.0),
        "attention_dropout": ("attention_probs_dropout_prob", 0.0),
    },
    fixed=BERT.fixed | {"shared_weights": True},
    encoder=EMBEDDINGS
    | {"encoder.embedding_hidden_mapping_in": "embedding_projection dense"}
    | block(
        "encoder.albert_layer_groups.0.albert_layers.0.",
        "attention.query attention.key attention.value attention.dense attention.LayerNorm "
        "ffn ffn_output full_layer_layer_norm",
        "stack/block/",
    ),
    pooler={"pooler": POOLER},
    heads={
        "ForMaskedLM": {
            "predictions.dense": "head/transform dense",
            "predictions.LayerNorm": "head/norm norm",
            "predictions.bias": "head/bias",
        },
    },
    task_heads=task_heads({"albert.pooler": POOLER, "classifier": CLASSIFIER}),
    decoder="predictions.decoder",
    required={"position_embedding_type": "absolute", "num_hidden_groups": 1, "inner_group_num": 1},
)
