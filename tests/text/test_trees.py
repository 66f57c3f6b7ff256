import dataclasses

import pytest
from hypothesis import given
from hypothesis import strategies as st

from clozejax.errors import InputError
from clozejax.text.trees import Tree, from_chains, read_tree
from clozejax.text.word_splitter import as_in_treebanks

LEAVES = st.sampled_from(["(N cat)", "(-LRB- -LRB-)", "(X a-RRB-b)", "(. #)"])
PHRASES = st.recursive(
    LEAVES,
    lambda inner: st.builds(
        lambda label, children: f"({label} {' '.join(children)})",
        st.sampled_from(["S", "NP", "A+B"]),
        st.lists(inner, min_size=1, max_size=3),
    ),
)


@given(PHRASES, st.sampled_from(["TOP", "ROOT", ""]), st.randoms())
def test_a_tree_survives_the_trip_to_spans_and_back(phrase, root, random):
    text = f"({root} {phrase})"
    tree = read_tree(text, "")
    chains = tree.chains()
    assert len({chain[:2] for chain in chains}) == len(chains)
    random.shuffle(chains)
    assert dataclasses.replace(tree, spans=from_chains(chains)).brackets() == text


def test_traces_and_function_tags_go():
    tree = read_tree("( (S-TPC=2 (NP-SBJ-1 (-NONE- *T*-1))\n (VP (V go) (-X- (N on)))))", "")
    assert tree.cleaned().brackets() == "( (S (VP (V go) (-X- (N on)))))"


def test_any_words_can_be_read_back():
    text = Tree(("(", ":-)", "a b", ""), ("X",) * 4, ()).brackets()
    assert read_tree(text, "").words == ("(", ":-)", "a_b", "_")


@pytest.mark.parametrize("text", ["", "cat", "(S (N cat)", "(S (N a b))", "(N a) (N b)", "(N a))"])
def test_what_is_not_one_tree_is_refused(text):
    with pytest.raises(InputError, match="here: not"):
        read_tree(text, "here")


def test_raw_text_is_parted_as_treebanks_part_it():
    words = as_in_treebanks("Dr. O'Neil doesn't  owe the U.S. $1,200.50 (it's 猫)...").words
    assert " ".join(words) == "Dr. O'Neil does n't owe the U.S. $ 1,200.50 ( it 's 猫 ) ..."
