import dataclasses

import jax
import pytest

from clozejax.spec.resolve import new_architecture, resolve
from tests import samples


@pytest.mark.parametrize(
    ("preset", "expected"),
    [
        ("cloze_paper:bpe_large", 372_276_224),
        ("bert:base", 109_482_240),
        ("bert:large", 335_141_888),
        # A published model lacks the first block's norm, which is a row that we keep unused.
        ("modernbert:base", 149_014_272 + 768),
        ("modernbert:large", 394_781_696 + 1024),
        ("xlnet:base", 116_718_336),
        ("xlnet:large", 360_268_800),
    ],
)
def test_a_published_preset_has_the_published_parameter_count(preset, expected):
    config = resolve(preset, {"data.train": "unread"})
    shape = new_architecture(config, config.tokenizer.vocab_size)
    assert count(shape) == expected


def test_the_summed_query_saves_one_square_matrix():
    config = resolve("cloze_paper:bpe_large", {"data.train": "unread"})
    shape = dataclasses.replace(new_architecture(config, 55_000), query="sum", layers=6)
    assert count(shape) == 55_000 * 1024 + 12 * 12_596_224 + 12_598_272


def count(shape):
    params = jax.eval_shape(samples.objective(shape).init, jax.random.key(0))
    return sum(x.size for name in params.keys() - {"head"} for x in jax.tree.leaves(params[name]))
