"""How each family of `transformers` names its settings and its weights. Tables only.

A name table maps their name to our path. `{}` is a block's number. A path with a form after a
space needs that change of shape (see `weights`). `dense` and `norm` stand for a weight and a bias.
"""

import dataclasses
from typing import Any

Names = dict[str, str]

# In the config.json of our own exports.
VERSION_KEY, EXPORT_VERSION = "clozejax_format_version", 1

ACTIVATIONS = {
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
    "relu": "relu",
    "relu2": "relu2",
    "silu": "silu",
    "swish": "silu",
}


@dataclasses.dataclass(frozen=True)
class Family:
    stem: str
    """What its class names begin with."""
    prefix: str
    """What the encoder's weights are under, in a model with a head."""
    layout: str
    settings: dict[str, tuple[str, Any]]
    """For each field of `Architecture`: their key, and its default."""
    fixed: dict[str, Any]
    """Fields of `Architecture` that the family leaves no choice in."""
    encoder: Names
    pooler: Names
    """Part of the bare encoder, if the family has one there."""
    heads: dict[str, Names]
    """By the end of the class name. The first is the word head's."""
    task_heads: dict[str, Names]
    decoder: str
    """The output layer, which is stored only when it is not tied."""
    required: dict[str, Any] = dataclasses.field(default_factory=dict)
    """Their settings that we support at one value only."""


_BLOCK = "stack/blocks/"
_POST_NORM = {"pre_norm": False, "bias": True, "zero_slot": False}
_BERT_SETTINGS = {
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
_EMBEDDINGS = {
    "embeddings.word_embeddings.weight": "embedding",
    "embeddings.LayerNorm": "embedding_norm norm",
}
_POSITIONS = {"embeddings.position_embeddings.weight": "position_embedding"}
_BERT_BODY = _EMBEDDINGS | {
    "embeddings.token_type_embeddings.weight": "type_embedding",
    "encoder.layer.{}.attention.self.query": _BLOCK + "attention/query dense",
    "encoder.layer.{}.attention.self.key": _BLOCK + "attention/key dense",
    "encoder.layer.{}.attention.self.value": _BLOCK + "attention/value dense",
    "encoder.layer.{}.attention.output.dense": _BLOCK + "attention/output dense",
    "encoder.layer.{}.attention.output.LayerNorm": _BLOCK + "attention_norm norm",
    "encoder.layer.{}.intermediate.dense": _BLOCK + "ffn/expand dense",
    "encoder.layer.{}.output.dense": _BLOCK + "ffn/contract dense",
    "encoder.layer.{}.output.LayerNorm": _BLOCK + "ffn_norm norm",
}
_BERT_WORDS = {
    "cls.predictions.transform.dense": "head/transform dense",
    "cls.predictions.transform.LayerNorm": "head/norm norm",
    "cls.predictions.bias": "head/bias",
}
_POOLER, _CLASSIFIER = "pooler/dense dense", "head/classifier dense"
_TOKEN_HEADS = {
    "ForTokenClassification": {"classifier": _CLASSIFIER},
    "ForQuestionAnswering": {"qa_outputs": _CLASSIFIER},
}
_OWN_POOLER = {"classifier.dense": _POOLER, "classifier.out_proj": _CLASSIFIER}


def _task_heads(sequence: Names, choice: Names | None = None) -> dict[str, Names]:
    pooled = {"ForSequenceClassification": sequence, "ForMultipleChoice": choice or sequence}
    return _TOKEN_HEADS | pooled


BERT = Family(
    stem="Bert",
    prefix="bert",
    layout="bert",
    settings=_BERT_SETTINGS,
    fixed=_POST_NORM | {"encoder": "bert", "positions": "learned"},
    encoder=_BERT_BODY | _POSITIONS,
    pooler={"pooler.dense": _POOLER},
    heads={
        "ForMaskedLM": _BERT_WORDS,
        "ForPreTraining": _BERT_WORDS
        | {"bert.pooler.dense": _POOLER, "cls.seq_relationship": "head/next_sentence dense"},
    },
    task_heads=_task_heads({"bert.pooler.dense": _POOLER, "classifier": _CLASSIFIER}),
    decoder="cls.predictions.decoder",
    required={"position_embedding_type": "absolute", "is_decoder": False},
)

ROBERTA = dataclasses.replace(
    BERT,
    stem="Roberta",
    prefix="roberta",
    layout="roberta",
    fixed=BERT.fixed | {"word_activation": "gelu"},
    heads={
        "ForMaskedLM": {
            "lm_head.dense": "head/transform dense",
            "lm_head.layer_norm": "head/norm norm",
            "lm_head.bias": "head/bias",
        },
    },
    task_heads=_task_heads(
        _OWN_POOLER, {"roberta.pooler.dense": _POOLER, "classifier": _CLASSIFIER}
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
        "encoder.layer.{}.attention.self.query": _BLOCK + "attention/query rotary",
        "encoder.layer.{}.attention.self.key": _BLOCK + "attention/key rotary",
    },
    pooler={},
    heads={"ForMaskedLM": _BERT_WORDS},
    task_heads=_task_heads(
        _OWN_POOLER, {"sequence_summary.summary": _POOLER, "classifier": _CLASSIFIER}
    ),
    required={"rotary_value": False, "is_decoder": False},
)

DISTILBERT = Family(
    stem="DistilBert",
    prefix="distilbert",
    layout="bert",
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
    encoder=_EMBEDDINGS
    | _POSITIONS
    | {
        "transformer.layer.{}.attention.q_lin": _BLOCK + "attention/query dense",
        "transformer.layer.{}.attention.k_lin": _BLOCK + "attention/key dense",
        "transformer.layer.{}.attention.v_lin": _BLOCK + "attention/value dense",
        "transformer.layer.{}.attention.out_lin": _BLOCK + "attention/output dense",
        "transformer.layer.{}.sa_layer_norm": _BLOCK + "attention_norm norm",
        "transformer.layer.{}.ffn.lin1": _BLOCK + "ffn/expand dense",
        "transformer.layer.{}.ffn.lin2": _BLOCK + "ffn/contract dense",
        "transformer.layer.{}.output_layer_norm": _BLOCK + "ffn_norm norm",
    },
    pooler={},
    heads={
        "ForMaskedLM": {
            "vocab_transform": "head/transform dense",
            "vocab_layer_norm": "head/norm norm",
            "vocab_projector.bias": "head/bias",
        },
    },
    task_heads=_task_heads({"pre_classifier": _POOLER, "classifier": _CLASSIFIER}),
    decoder="vocab_projector",
)

XLNET = Family(
    stem="XLNet",
    prefix="transformer",
    layout="xlnet",
    settings={
        "vocab_size": ("vocab_size", 32000),
        "width": ("d_model", 1024),
        "layers": ("n_layer", 24),
        "heads": ("n_head", 16),
        "ffn_width": ("d_inner", 4096),
        "activation": ("ff_activation", "gelu"),
        "norm_epsilon": ("layer_norm_eps", 1e-12),
        "attention_dropout": ("dropout", 0.1),
        "activation_dropout": ("dropout", 0.1),
        "dropout": ("dropout", 0.1),
        "max_distance": ("clamp_len", -1),
        "tied_output": ("tie_word_embeddings", True),
    },
    fixed=_POST_NORM | {"encoder": "xlnet", "positions": "relative"},
    encoder={
        "word_embedding.weight": "embedding",
        "mask_emb": "query_embedding row",
        "layer.{}.rel_attn.q": _BLOCK + "attention/query/kernel to_heads",
        "layer.{}.rel_attn.k": _BLOCK + "attention/key/kernel to_heads",
        "layer.{}.rel_attn.v": _BLOCK + "attention/value/kernel to_heads",
        "layer.{}.rel_attn.r": _BLOCK + "attention/distance/kernel to_heads",
        "layer.{}.rel_attn.o": _BLOCK + "attention/output/kernel from_heads",
        "layer.{}.rel_attn.r_w_bias": _BLOCK + "attention/content_bias",
        "layer.{}.rel_attn.r_r_bias": _BLOCK + "attention/position_bias",
        "layer.{}.rel_attn.r_s_bias": _BLOCK + "attention/type_bias",
        "layer.{}.rel_attn.seg_embed": _BLOCK + "attention/type_keys",
        "layer.{}.rel_attn.layer_norm": _BLOCK + "attention_norm norm",
        "layer.{}.ff.layer_1": _BLOCK + "ffn/expand dense",
        "layer.{}.ff.layer_2": _BLOCK + "ffn/contract dense",
        "layer.{}.ff.layer_norm": _BLOCK + "ffn_norm norm",
    },
    pooler={},
    heads={"LMHeadModel": {"lm_loss.bias": "head/bias"}},
    task_heads=_task_heads({"sequence_summary.summary": _POOLER, "logits_proj": _CLASSIFIER})
    | {
        "ForQuestionAnsweringSimple": _TOKEN_HEADS["ForQuestionAnswering"],
        "ForQuestionAnswering": {
            "start_logits.dense": "head/start dense",
            "end_logits.dense_0": "head/end_hidden dense",
            "end_logits.LayerNorm": "head/end_norm norm",
            "end_logits.dense_1": "head/end dense",
            "answer_class.dense_0": "head/null_hidden dense",
            "answer_class.dense_1.weight": "head/null/kernel transposed",
        },
    },
    decoder="lm_loss",
    required={"attn_type": "bi", "summary_type": "last", "summary_activation": "tanh"},
)

FAMILIES = {
    "bert": BERT,
    "distilbert": DISTILBERT,
    "roberta": ROBERTA,
    "xlm-roberta": dataclasses.replace(ROBERTA, stem="XLMRoberta"),
    "roformer": ROFORMER,
    "xlnet": XLNET,
}
