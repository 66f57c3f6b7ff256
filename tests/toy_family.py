"""A family in one module: a Transformer that adds a learned vector to each of its inputs."""

import dataclasses

import flax.linen as nn

from clozejax.families.family import Encoder, Family, WordHead, block_weights
from clozejax.layers.architecture import ClassTokenArchitecture, Features
from clozejax.layers.attention import AttentionInputs
from clozejax.layers.basic import Pooler
from clozejax.layers.fused import MaskSpec
from clozejax.layers.positions import absolute_sinusoids
from clozejax.layers.stack import Stack


@dataclasses.dataclass(frozen=True)
class ToyArchitecture(ClassTokenArchitecture):
    gain: float = 3.0


class Toy(Encoder):
    @nn.compact
    def __call__(self, batch, seeds_B=None, all_layers=False):
        config = self.architecture
        x = config.gain * self.table("embedding", config.vocab_size)[batch["tokens"]]
        x += self.table("shift_embedding", 1) + absolute_sinusoids(batch["positions"], config.width)
        attention_inputs = AttentionInputs.of(MaskSpec(batch["segment_ids"]), None)
        x, layers, _ = self.part(Stack, "stack")(x, attention_inputs, seeds_B, all_layers)
        return Features(x, self.part(Pooler, "pooler")(x, batch["pool_positions"]), layers)


FAMILY = Family(
    title="Toy",
    architecture=ToyArchitecture,
    encoder=Toy,
    word_head=WordHead,
    template="sep0 A0 cls0* | sep0 A0 sep0 B1 cls1*",
    objectives=("masked",),
    positions=("sinusoidal",),
    multiply_adds=lambda config, work: config.layers * block_weights(config),
)
