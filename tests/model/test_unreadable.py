"""Text that a model cannot read never beats text that it can."""

import itertools
import math

import jax
import pytest
import tokenizers
from tokenizers import models, normalizers, pre_tokenizers

import clozejax
from clozejax.model.comparing import Rival, comparable_plls
from clozejax.model.model import Model
from clozejax.text.tokenizer import Tokenizer
from tests.model.random_models import saved_model

READABLE = "The cat barks at night. " * 3 + "The owl purrs all day."
JUNK = ["ᚠᚢᚦ ᚨᚱᚲ ᚷᚹᚺ", "ꦲꦤꦕꦫꦏ", "ⴰ", "🜁🜂 🜃", "\ue010\ue011 \ufffd\ufffd", "\U000f0000."]


def loving(model, ids):
    """The model, changed to think these tokens the likeliest of all, whatever their context."""
    params = jax.tree.map(lambda x: x, model.params)
    params["head"]["bias"] = params["head"]["bias"].at[jax.numpy.array(ids)].add(4.0)
    return model.with_params(params)


def unigram(byte_fallback, more=()):
    pieces = ["<unk>", "▁", *"Thecatbrksnigowlpudy.", "▁The", "▁cat", "▁at", "▁owl", "▁all", *more]
    if byte_fallback:
        pieces += [f"<0x{byte:02X}>" for byte in range(256)]
    vocabulary = [(piece, -1.0) for piece in dict.fromkeys(pieces)]
    backend = tokenizers.Tokenizer(models.Unigram(vocabulary, 0, byte_fallback))
    backend.pre_tokenizer = pre_tokenizers.Metaspace()
    return Tokenizer(backend.to_str())


def bpe_without_unknown():
    letters = dict.fromkeys("Thecatbrksnigowlpudy.")
    backend = tokenizers.Tokenizer(models.BPE({x: at for at, x in enumerate(letters)}, []))
    backend.normalizer, backend.pre_tokenizer = normalizers.NFC(), pre_tokenizers.Whitespace()
    return Tokenizer(backend.to_str())


@pytest.fixture(scope="module", params=["wordpiece", "characters", "unigram", "dropping"])
def model(request, trained):
    """Models that have an unknown token, or drop what they do not know."""
    if request.param == "characters":
        return clozejax.load(trained("cnn"))
    if request.param == "dropping":
        return Model(saved_model(bpe_without_unknown()))
    if request.param == "wordpiece":
        model = clozejax.load(trained("bert"))
    else:
        model = Model(saved_model(unigram(byte_fallback=False)))
    return loving(model, [model._saved.tokenizer.specials.unk])


def test_unknown_text_scores_lowest_for_its_length(model):
    readable, *junk = model.score([READABLE, *JUNK])
    assert readable.unknown == 0
    for score in junk:
        assert score.unknown > 0
        assert score.mean < readable.mean
        assert score.per_character < readable.per_character
        assert score.pll == pytest.approx(sum(score.token_logprobs))
    losses = [model.evaluate(texts) for texts in ([READABLE], JUNK)]
    for name in ("loss", "loss_per_character"):
        assert losses[0][name] < losses[1][name]


def test_a_little_junk_beats_no_long_sentence_in_a_list_or_a_pair(model):
    partly = "The ᚠ purrs."
    lists = [
        {"hypotheses": [{"text": text, "score": -2} for text in (junk, other)]}
        for junk, other in [*((junk, READABLE) for junk in [*JUNK, partly]), ("ⴰ", partly * 9)]
    ]
    assert {line["index"] for line in model.rescore(lists).best} == {1}
    pairs = {"sentence_good": [READABLE] * (len(JUNK) + 1), "sentence_bad": [*JUNK, "\u200b"]}
    assert model.evaluate(pairs)["accuracy"] == 1
    swapped = {"good_column": "sentence_bad", "bad_column": "sentence_good"}
    assert model.evaluate(pairs, **swapped)["accuracy"] == 0


def test_proof_doubts_an_unknown_word(model):
    findings = model.proof("The cat ᚠᚢᚦ at night.")
    assert "ᚠᚢᚦ" in [finding.word for finding in findings]


def test_an_unknown_word_has_the_unknown_tokens_probability_times_that_of_its_bytes(trained):
    model = clozejax.load(trained("bert"))
    short, long = model.score(["The ж purrs.", "The  жжж\tpurrs."])
    batch = model.tokenize(["The ж purrs."])
    specials = model._saved.tokenizer.specials
    batch["tokens"][0, 2] = specials.mask
    states = jax.jit(model.module.apply)({"params": model.params}, batch).tokens
    states, output = model._backend.objective.apply_word_head(model.params, states)
    unknown = float(output.log_distribution(states)[0, 2, specials.unk])
    assert short.token_logprobs[1] == pytest.approx(unknown - 3 * math.log(256), abs=1e-4)
    assert long.token_logprobs[1] == pytest.approx(unknown - 7 * math.log(256), abs=1e-4)


@pytest.mark.parametrize("kind", ["byte-level", "byte fallback"])
def test_a_text_in_bytes_keeps_its_probabilities_but_is_averaged_as_unknown_words(kind, tokenizer):
    tokenizer = tokenizer if kind == "byte-level" else unigram(byte_fallback=True)
    bytes_ = {int(index) for ids in tokenizer.ids(JUNK[:4]) for index in ids}
    model = loving(Model(saved_model(tokenizer)), sorted(bytes_))
    readable, quoted, mixed, *junk = model.score([READABLE, "“cat”", "The cat ᚠ.", *JUNK[:4]])
    for score in (readable, quoted, mixed):
        assert score.mean == score.pll / len(score.tokens)
    for score in junk:
        assert score.unknown == 0
        assert score.pll / len(score.tokens) > readable.mean
        charged = score.pll - math.log(256) * (len(score.text.encode()) + 1)
        assert score.mean == pytest.approx(charged / len(score.text.split()))
        assert score.per_character == pytest.approx(charged / len(score.text))
        assert score.mean < readable.mean
        assert score.per_character < readable.per_character
    losses = model.evaluate(JUNK[:1])
    assert losses["tokens"] == len(junk[0].tokens)
    assert losses["loss"] == pytest.approx(-junk[0].mean)
    assert losses["loss_per_character"] == pytest.approx(-junk[0].per_character)
    lists = [{"hypotheses": [{"text": x, "score": 0} for x in (JUNK[2], READABLE)]}]
    assert model.rescore(lists).best[0]["index"] == 1


def test_single_letters_are_unreadable_unless_the_vocabulary_was_made_for_their_script():
    english = ["".join(letters) for letters in itertools.product("abcdegh", repeat=3)]
    russian = ["".join(letters) for letters in itertools.product("кота", repeat=3)]
    chinese = map(chr, range(0x4E00, 0x4E00 + 40))
    more = [*english, *russian, *chinese, *"կատու고양이ネコแมวкы"]
    model = Model(saved_model(unigram(byte_fallback=False, more=more)))
    foreign = ["կատու տակ.", "고양이 이", "ネコネコ", "แมวแมว"]
    readable, *scores = model.score(["The cat.", *foreign])
    for score in scores:
        assert (score.unknown, score.unreadable) == (0, 1)
        assert score.mean < readable.mean and score.per_character < readable.per_character
    lists = [{"hypotheses": [{"text": x, "score": 0} for x in (y[0], READABLE)]} for y in foreign]
    assert [line["index"] for line in model.rescore(lists).best] == [1] * 4
    for score in model.score(["一丁七", "кык", "girl"]):
        assert (score.unreadable, score.mean) == (0, score.pll / len(score.tokens))


def test_rivals_keep_their_scores_unless_a_less_readable_one_would_win():
    rivals = [Rival("a", -30, 0), Rival("b", -20, 0), Rival("c", -90, 0.1), Rival("d", -9, 0.2)]
    rivals += [Rival("e", -1, 0.9), Rival(" ", 0, 1)]
    byte = math.log(256)
    assert comparable_plls(rivals) == [-30, -20, -90, -30 - byte, -90 - byte, -90 - byte]
    assert comparable_plls(rivals[2:4]) == [-90, -9]


def test_accents_and_invisible_marks_that_a_tokenizer_drops_cost_nothing(trained):
    plain, marked = clozejax.load(trained("bert")).score(["The cat.", "The\u200b c\u00adat."])
    assert (marked.tokens, marked.unknown, marked.unreadable) == (plain.tokens, 0, 0)
    assert marked.token_logprobs == pytest.approx(plain.token_logprobs, abs=1e-5)
