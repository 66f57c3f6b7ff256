"""MPNet (Song et al., 2020): RoBERTa, with a learned bias for each distance that all blocks add to
their attention scores."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from clozejax.families import bert
from clozejax.families.bert_names import BERT_SETTINGS, EMBEDDINGS, POOLER_IN_HEAD, ROBERTA
from clozejax.families.family import Encoder, Family, bert_multiply_adds
from clozejax.families.published import CLASSIFIER, POOLER, block, task_heads
from clozejax.layers.architecture import Batch
from clozejax.layers.attention import AttentionInputs
from clozejax.layers.positions import by_distance
from clozejax.layers.streams import attention_inputs_of, positions_of

_BUCKETS, _EXACT, _FARTHEST = 32, 8, 128


@dataclasses.dataclass(frozen=True)
class MPNetArchitecture(bert.BertArchitecture):
    token_types: int = 0
    position_offset: int = 2
    word_activation: str = "gelu"

    @property
    def has_attention_bias(self) -> bool:
        return True


def _buckets() -> np.ndarray:
    """Returns the bucket of each distance, as in T5.

    Each direction has half of the buckets: one for each short distance, then two per doubling.
    """
    distances = np.arange(-_FARTHEST, _FARTHEST + 1)
    far = _EXACT + np.log2(np.maximum(distances**2 // _EXACT**2, 1)).astype(int)
    bucket = np.where(abs(distances) < _EXACT, abs(distances), far.clip(max=_BUCKETS // 2 - 1))
    return bucket + _BUCKETS // 2 * (distances < 0)


class MPNet(bert.Bert):
    @nn.nowrap
    def attention_inputs(self, batch: Batch) -> AttentionInputs:
        config = self.architecture
        # MPNet does not scale the bias, so this undoes the scale that attention will apply.
        table_RH = self.table("distance_embedding", _BUCKETS, config.heads)
        table_RH *= (config.width // config.heads) ** 0.5
        bias_BQKH: jax.Array = table_RH[by_distance(_buckets(), positions_of(batch))]
        return attention_inputs_of(batch, None).replace(bias_BHQK=jnp.moveaxis(bias_BQKH, -1, 1))

    features_at = Encoder.features_at


MPNET = dataclasses.replace(
    ROBERTA,
    stem="MPNet",
    prefix="mpnet",
    settings={name: setting for name, setting in BERT_SETTINGS.items() if name != "token_types"}
    | {"vocab_size": ("vocab_size", 30527)},
    fixed=ROBERTA.fixed | {"encoder": "mpnet", "token_types": 0, "position_offset": 2},
    read=lambda config, fields: {},
    encoder=EMBEDDINGS
    | {"encoder.relative_attention_bias.weight": "distance_embedding"}
    | block(
        "encoder.layer.{}.",
        "attention.attn.q attention.attn.k attention.attn.v attention.attn.o attention.LayerNorm "
        "intermediate.dense output.dense output.LayerNorm",
    ),
    task_heads=task_heads(POOLER_IN_HEAD, {"mpnet.pooler.dense": POOLER, "classifier": CLASSIFIER}),
    required={"relative_attention_num_buckets": _BUCKETS},
)

FAMILY = Family(
    title="MPNet",
    architecture=MPNetArchitecture,
    encoder=MPNet,
    word_head=bert.BertWordHead,
    template=MPNET.template,
    objectives=("masked", "streams"),
    positions=("learned",),
    multiply_adds=lambda config, work: bert_multiply_adds(config, work, work.keys),
    published={"mpnet": MPNET},
)
