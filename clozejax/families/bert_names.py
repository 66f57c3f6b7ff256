"""The Hugging Face names for BERT, RoBERTa, RoFormer and DistilBERT."""

import dataclasses

from clozejax.families.published import (
    BLOCK,
    CLASSIFIER,
    POOLER,
    POST_NORM,
    HFMapping,
    block,
    size_aliases,
    task_heads,
)

TEMPLATE = "cls0* A0 sep0 | cls0* A0 sep0 B1 sep1"
BERT_SETTINGS = {
    "vocab_size": ("vocab_size", 30522),
    "width": ("hidden_size", 768),
    "layers": ("num_hidden_layers", 12),
    "heads": ("num_attention_heads", 12),
    "ffn_width": ("intermediate_size", 3072),
    "activation": ("hidden_act", "gelu"),
    "norm_epsilon": ("layer_norm_eps", 1e-12),
    "dropout": ("hidden_dropout_prob", 0.1),
    "attention_dropout": ("attention_probs_dropout_prob", 0.1),
    "max_positions": ("max_position_embeddings", 512),
    "token_types": ("type_vocab_size", 2),
    "tied_output": ("tie_word_embeddings", True),
}
EMBEDDINGS = {
    "embeddings.word_embeddings.weight": "embedding",
    "embeddings.position_embeddings.weight": "position_embedding",
    "embeddings.token_type_embeddings.weight": "type_embedding",
    "embeddings.LayerNorm": "embedding_norm norm",
}
_BERT_BODY = EMBEDDINGS | block(
    "encoder.layer.{}.",
    "attention.self.query attention.self.key attention.self.value attention.output.dense "
    "attention.output.LayerNorm intermediate.dense output.dense output.LayerNorm",
)
_BERT_WORDS = {
    "cls.predictions.transform.dense": "head/transform dense",
    "cls.predictions.transform.LayerNorm": "head/norm norm",
    "cls.predictions.bias": "head/bias",
}
POOLER_IN_HEAD = {"classifier.dense": POOLER, "classifier.out_proj": CLASSIFIER}

BERT = HFMapping(
    stem="Bert",
    prefix="bert",
    template=TEMPLATE,
    settings=BERT_SETTINGS,
    fixed=POST_NORM | {"encoder": "bert", "positions": "learned"},
    encoder=_BERT_BODY,
    pooler={"pooler.dense": POOLER},
    heads={
        "ForMaskedLM": _BERT_WORDS,
        "ForPreTraining": _BERT_WORDS
        | {"bert.pooler.dense": POOLER, "cls.seq_relationship": "head/next_sentence dense"},
    },
    task_heads=task_heads({"bert.pooler.dense": POOLER, "classifier": CLASSIFIER}),
    decoder="cls.predictions.decoder",
    required={"position_embedding_type": "absolute", "is_decoder": False},
)

ROBERTA = dataclasses.replace(
    BERT,
    stem="Roberta",
    prefix="roberta",
    template="cls0* A0 sep0 | cls0* A0 sep0 sep0 B0 sep0",
    other_keys={"pad_token_id": int},
    # Positions are counted from the padding token's id.
    read=lambda config, fields: {"position_offset": config.get("pad_token_id", 1) + 1},
    fixed=BERT.fixed | {"word_activation": "gelu"},
    heads={
        "ForMaskedLM": {
            "lm_head.dense": "head/transform dense",
            "lm_head.layer_norm": "head/norm norm",
            "lm_head.bias": "head/bias",
        },
    },
    task_heads=task_heads(
        POOLER_IN_HEAD, {"roberta.pooler.dense": POOLER, "classifier": CLASSIFIER}
    ),
    decoder="lm_head.decoder",
)

# BERT with rotary positions, which is what `bert:tiny` is.
ROFORMER = dataclasses.replace(
    BERT,
    stem="RoFormer",
    prefix="roformer",
    fixed=BERT.fixed | {"positions": "rotary"},
    encoder=_BERT_BODY
    | {
        "encoder.layer.{}.attention.self.query": BLOCK + "attention/query rotary",
        "encoder.layer.{}.attention.self.key": BLOCK + "attention/key rotary",
    },
    pooler={},
    heads={"ForMaskedLM": _BERT_WORDS},
    task_heads=task_heads(
        POOLER_IN_HEAD, {"sequence_summary.summary": POOLER, "classifier": CLASSIFIER}
    ),
    required={"rotary_value": False, "is_decoder": False},
    read=lambda config, fields: {"pooler_activation": fields["activation"]},
    summary_head="ForMultipleChoice",
    sinusoids="encoder.embed_positions.weight",
)

DISTILBERT = HFMapping(
    stem="DistilBert",
    prefix="distilbert",
    template=TEMPLATE,
    settings={
        "vocab_size": ("vocab_size", 30522),
        "width": ("dim", 768),
        "layers": ("n_layers", 6),
        "heads": ("n_heads", 12),
        "ffn_width": ("hidden_dim", 3072),
        "activation": ("activation", "gelu"),
        "dropout": ("dropout", 0.1),
        "attention_dropout": ("attention_dropout", 0.1),
        "max_positions": ("max_position_embeddings", 512),
        "tied_output": ("tie_word_embeddings", True),
    },
    fixed=BERT.fixed | {"norm_epsilon": 1e-12, "token_types": 0, "pooler_activation": "relu"},
    encoder=EMBEDDINGS
    | block(
        "transformer.layer.{}.",
        "attention.q_lin attention.k_lin attention.v_lin attention.out_lin sa_layer_norm "
        "ffn.lin1 ffn.lin2 output_layer_norm",
    ),
    pooler={},
    heads={
        "ForMaskedLM": {
            "vocab_transform": "head/transform dense",
            "vocab_layer_norm": "head/norm norm",
            "vocab_projector.bias": "head/bias",
        },
    },
    task_heads=task_heads({"pre_classifier": POOLER, "classifier": CLASSIFIER}),
    decoder="vocab_projector",
    aliases=size_aliases("dim", "n_heads", "n_layers"),
)


PUBLISHED = {
    "bert": BERT,
    "distilbert": DISTILBERT,
    "roberta": ROBERTA,
    "xlm-roberta": dataclasses.replace(ROBERTA, stem="XLMRoberta"),
    "camembert": dataclasses.replace(ROBERTA, stem="Camembert"),
    "roformer": ROFORMER,
}
