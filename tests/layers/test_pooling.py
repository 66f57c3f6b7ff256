import numpy as np
import pytest

from clozejax.layers.pooling import pool_examples
from clozejax.text.template import Template, stack_rows
from tests import samples

PATTERNS = {
    "two-tower": "cls0* A0 cls0* | cls0* A0 sep0* B1 cls1*",
    "RoBERTa": "cls0* A0 sep0 | cls0* A0 sep0 sep0 B0 sep0",
    "XLNet": "A0 sep0 cls2* | A0 sep0 B1 sep1 cls2*",
}
PAIRS = [([5, 6, 7], [8]), ([9], [10, 11]), ([], [12])]
TABLE = np.random.default_rng(0).normal(size=(samples.VOCAB, 3)).astype(np.float32)


@pytest.mark.parametrize("pattern", PATTERNS.values(), ids=PATTERNS)
def test_each_text_of_a_pair_has_its_own_mean_whether_packed_or_padded(pattern):
    template, expected = Template(pattern, samples.SPECIALS), []
    for pair in PAIRS:
        u, v = (TABLE[ids].mean(0) if ids else np.zeros(3) for ids in pair)
        expected.append(np.concatenate([u, v, abs(u - v), u * v]))
    examples, opening = list(map(template.lay_out, PAIRS)), int(pattern.startswith("cls"))
    padded = stack_rows([template.pad(example, 10) for example in examples])
    packed = stack_rows([template.pack(examples, 24, slots=3)])
    for batch, shape in ((padded, (3, 12)), (packed, (1, 3, 12))):
        pooled = pool_examples(TABLE[batch["tokens"]], batch, 2, opening)
        np.testing.assert_allclose(pooled, np.reshape(expected, shape), atol=1e-6)


def test_one_text_is_pooled_with_its_special_tokens():
    template = Template(PATTERNS["two-tower"], samples.SPECIALS)
    batch = stack_rows([template.pad(template.lay_out([ids]), 6) for ids in ([5, 6], [])])
    expected = [TABLE[[2, 5, 6, 2]].mean(0), TABLE[2]]
    np.testing.assert_allclose(pool_examples(TABLE[batch["tokens"]], batch, 1, 1), expected, 1e-5)
