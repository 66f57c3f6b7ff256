import dataclasses
import json
import shutil

import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict

import clozejax
from clozejax.errors import InputError
from clozejax.families import family_of
from clozejax.runs.new_words import wanted_words, with_new_words
from clozejax.spec.resolve import resolve
from clozejax.store.saved import ModelConfig, SavedModel
from tests import samples
from tests.runs.test_runs import assert_same_run, cut_back
from tests.tasks import sets

WORDS = ["catdog", "2,4-D", "hillé"]


def saved(tokenizer, encoder, spare=0, **changes):
    shape = samples.architecture(encoder, vocab_size=tokenizer.vocab_size + spare, **changes)
    description = ModelConfig(shape, family_of(shape).template, tokenizer.roles, 32)
    return SavedModel(description, tokenizer, samples.random_params(samples.objective(shape)))


@pytest.mark.parametrize(
    ("encoder", "changes", "tables"),
    [("two_tower", {}, 1), ("bert", {"tied_output": False, "spare": 2}, 3), ("xlnet", {}, 2)],
)
def test_a_new_word_starts_as_the_mean_of_its_pieces(tokenizer, encoder, changes, tables):
    start, first = saved(tokenizer, encoder, **changes), tokenizer.vocab_size
    model = with_new_words(start, ["barks", *WORDS, "catdog"], [])
    shape = model.config.architecture
    assert shape.vocab_size == model.tokenizer.vocab_size == first + 3
    wanted = flatten_dict(jax.eval_shape(samples.objective(shape).init, jax.random.key(0)))
    before, after = flatten_dict(start.params), flatten_dict(model.params)
    assert {k: x.shape for k, x in after.items()} == {k: x.shape for k, x in wanted.items()}
    grown = [name for name in before if not np.array_equal(before[name], after[name])]
    assert len(grown) == tables
    for name in grown:
        np.testing.assert_array_equal(after[name][:first], before[name][:first])
        for index, pieces in enumerate(tokenizer.ids(WORDS), first):
            mean = sum(before[name][piece] for piece in pieces) / len(pieces)
            np.testing.assert_allclose(after[name][index], mean, atol=1e-6)


def test_a_model_without_a_table_of_words_is_refused(tokenizer):
    shape = samples.architecture(vocab_size=tokenizer.vocab_size, cutoffs="12,18")
    start = saved(tokenizer, "two_tower")
    description = dataclasses.replace(start.config, architecture=shape)
    with pytest.raises(InputError, match="needs a table of words"):
        with_new_words(dataclasses.replace(start, config=description), WORDS, [])


def read(path, content):
    path.write_bytes(content.encode())
    return wanted_words(resolve("cloze:tiny", {"tokenizer.add_words": path}, needs_data=False))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "\ufeffcatdog \r\n\r\n 2,4-D\r\n\ufeffhillé"),
        ("a.csv", 'catdog\n"2,4-D"\nhillé\n'),
        ("a.csv", "Count;Word\n3;catdog\n2;2,4-D\n1;hillé\n;\n"),
        ("a.jsonl", "\n".join(json.dumps({"word": word}) for word in WORDS)),
    ],
)
def test_words_are_read_from_lines_or_a_column(tmp_path, name, content):
    assert read(tmp_path / name, content) == WORDS


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.txt", "cat\ncatdog\t17\n", "line 2: .* is not one word"),
        ("a.txt", "catdog,dogcat", "line 1: .* is not one word"),
        ("a.csv", "id,lemma\n1,catdog\n", "column named 'word'"),
        ("a.txt", "\n \n", "holds no words"),
    ],
)
def test_what_is_no_list_of_words_is_refused(tmp_path, name, content, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path / name, content)


@pytest.mark.ci
def test_a_killed_run_goes_on_with_the_words_that_it_began_with(trained, cli, refusal, tmp_path):
    (words := tmp_path / "words.txt").write_text("catdog\n")
    data = sets.write(
        tmp_path / "data.jsonl",
        [x | {"text": x["text"] + " catdog"} for x in sets.records("classify")],
    )

    def arguments(name):
        changes = {"train__steps": 4, "train__checkpoint_every": 2, "tokenizer__add_words": words}
        return sets.arguments("classify", trained("bert"), data, tmp_path / name, **changes)

    cli(*arguments("whole"))
    assert "Added 1 of 1 words" in cli.stderr
    assert "embedding" not in cli.stderr
    assert clozejax.load(tmp_path / "whole").tokenize("catdog")["real"].sum() == 1
    for step in (2, 0):
        cut_back(tmp_path / "whole", tmp_path / str(step), step)
    words.write_text("dogcat\n")
    assert "different data as tokenizer.add_words" in refusal(*arguments("2"))
    words.write_text("catdog\r\n")
    # A task's best model may be there before any checkpoint is.
    shutil.copytree(tmp_path / "whole/model", tmp_path / "0/model")
    for name in ("2", "0"):
        cli(*arguments(name))
        assert "Added" not in cli.stderr
        assert_same_run(tmp_path / name, tmp_path / "whole")


@pytest.mark.ci
@pytest.mark.parametrize("family", ["bert", "roberta", "xlm-roberta"])
def test_transformers_reads_an_export_with_the_same_pieces_and_weights(family, tmp_path):
    from clozejax.store.huggingface.export import write_huggingface
    from clozejax.store.locate import open_model
    from tests.store.peers import load_strictly, save_peer

    _, old = save_peer(tmp_path / "start", family, tie_word_embeddings=False)
    model = with_new_words(open_model(str(tmp_path / "start")), 1, ["The catdog, catdog."])
    model = with_new_words(model, WORDS, [])
    write_huggingface(tmp_path / "out", model)
    peer, theirs = load_strictly(tmp_path / "out")
    texts = ["catdog", "The catdog, 2,4-D and\n hillé.", "catdogs  bobcatdog"]
    ours = [ids.tolist() for ids in model.tokenizer.ids(texts)]
    assert theirs(texts, add_special_tokens=False)["input_ids"] == ours
    assert ours[0] == [len(old)]
    assert ours[2] == old(texts[2], add_special_tokens=False)["input_ids"]
    pieces = old(" catdog", add_special_tokens=False)["input_ids"]
    output = peer.get_output_embeddings()
    for table in (peer.get_input_embeddings().weight, output.weight, output.bias):
        np.testing.assert_allclose(table.data[len(old)], table.data[pieces].mean(0), atol=1e-6)
    assert open_model(str(tmp_path / "out")).tokenizer.ids(texts)[1].tolist() == ours[1]
