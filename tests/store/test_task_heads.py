"""Fine-tuned heads against `transformers`, both ways."""

import numpy as np
import pytest
import safetensors.numpy

import clozejax
from clozejax.io.find import find_sources
from clozejax.tasks import TASKS
from tests.samples import REAL_DATA, needs_real_data
from tests.store import peers
from tests.tasks import sets

pytestmark = pytest.mark.ci

FIRST, SECOND = "the cat purrs in the barn", "the dog barks all day"
RENAMED = ("xlm-roberta", "camembert")
SUMMARY = {"summary_type": "first", "summary_use_proj": True, "summary_activation": "gelu"}


def run_peer(peer, tokenizer, *texts, **options):
    import torch

    options |= {"return_token_type_ids": peer.config.model_type not in ("distilbert", "modernbert")}
    inputs = tokenizer(*texts, padding=True, return_tensors="pt", **options)
    choice = type(peer).__name__.endswith("Choice")
    with torch.no_grad():
        return inputs, peer(**{name: x[None] if choice else x for name, x in inputs.items()})


def assert_same_classes(model, peer, tokenizer):
    logits = run_peer(peer, tokenizer, [FIRST], [SECOND])[1].logits[0]
    (found,) = model.predict([{"text": FIRST, "text_pair": SECOND}])
    if len(logits) == 1:
        assert found["label"] == pytest.approx(logits.item(), rel=1e-5, abs=1e-4)
    else:
        expected = dict(
            zip(peer.config.id2label.values(), logits.softmax(-1).tolist(), strict=True)
        )
        assert found["probabilities"] == pytest.approx(expected, abs=1e-4)


def assert_same_choice(model, peer, tokenizer):
    logits = run_peer(peer, tokenizer, [FIRST] * 2, [SECOND, "the owl"])[1].logits[0]
    (found,) = model.predict([{"text": FIRST, "options": [SECOND, "the owl"]}])
    assert found["probabilities"] == pytest.approx(logits.softmax(-1).tolist(), abs=1e-4)


def assert_same_tags(model, peer, tokenizer, words=None):
    words = words or FIRST.split()
    inputs, output = run_peer(peer, tokenizer, [" ".join(words)])
    starts = np.cumsum([0, *(len(word) + 1 for word in words[:-1])])
    firsts = [inputs.char_to_token(int(start)) for start in starts]
    if "Ġ" in inputs.tokens():
        firsts = [at - (inputs.tokens()[at - 1] == "Ġ") for at in firsts]
    odds, indices = output.logits[0, firsts].softmax(-1).max(-1)
    (found,) = model.predict([{"words": words}])
    assert found["tags"] == [peer.config.id2label[index] for index in indices.tolist()]
    assert found["probabilities"] == pytest.approx(odds.tolist(), abs=1e-4)


def assert_same_answer(model, peer, tokenizer, question=SECOND, context=FIRST):
    inputs, output = run_peer(peer, tokenizer, [question], [context])
    inside = [at for at, side in enumerate(inputs.sequence_ids()) if side == 1]
    spans = [(first, last) for first in inside for last in inside if first <= last]
    first, last = max(
        spans, key=lambda s: output.start_logits[0, s[0]] + output.end_logits[0, s[1]]
    )
    expected = context[inputs.token_to_chars(first).start : inputs.token_to_chars(last).end]
    assert (
        model.predict([{"question": question, "context": context}])[0]["answer"] == expected.strip()
    )


CHECKS = {
    "SequenceClassification": assert_same_classes,
    "MultipleChoice": assert_same_choice,
    "TokenClassification": assert_same_tags,
    "QuestionAnswering": assert_same_answer,
}


def round_trip(model, source, folder):
    model.save(folder, format="huggingface")
    before, after = (safetensors.numpy.load_file(f / "model.safetensors") for f in (source, folder))
    assert after.keys() == before.keys()
    for name in (name for name in after if "embed_positions" not in name):
        np.testing.assert_array_equal(after[name], before[name])
    return peers.load_strictly(folder)


@pytest.mark.parametrize("head", CHECKS)
@pytest.mark.parametrize("family", [name for name in peers.FAMILIES if name not in RENAMED])
def test_a_head_imports_and_exports_with_its_labels(family, head, tmp_path):
    settings = {"id2label": {0: "O", 1: "B-X", 2: "I-X"}} if "Classification" in head else {}
    settings |= SUMMARY if family == "roformer" else {}
    peer = peers.save_peer(tmp_path / "peer", family, f"AutoModelFor{head}", **settings)
    model = clozejax.load(tmp_path / "peer")
    CHECKS[head](model, *peer)
    CHECKS[head](model, *round_trip(model, tmp_path / "peer", tmp_path / "export"))


def test_xlnets_own_answer_head_has_the_same_loss(tmp_path):
    import torch

    peer, tokenizer = peers.save_peer(tmp_path / "peer", "xlnet", "XLNetForQuestionAnswering")
    model = clozejax.load(tmp_path / "peer")
    round_trip(model, tmp_path / "peer", tmp_path / "export")
    task = model._backend.predictor.task
    inputs = tokenizer([SECOND], [FIRST], return_tensors="pt", return_token_type_ids=True)
    batch = model.tokenize([(SECOND, FIRST)])
    batch |= {"is_word": batch["real"] & (batch["type_ids"] == 1), "span": np.array([[7, 8]])}
    hidden = ~batch["is_word"]
    hidden[:, -1] = False
    inputs["p_mask"] = torch.tensor(hidden).float()
    scores = task.logits(model.params, batch)
    labels = {"start_positions": torch.tensor([7]), "end_positions": torch.tensor([8])}
    loss = float(task.loss_term(scores._replace(unanswerable_B=None), batch).total)
    assert loss == pytest.approx(peer(**inputs, **labels).loss.item(), abs=1e-4)
    assert float(scores.unanswerable_B[0]) == pytest.approx(
        peer(**inputs).cls_logits.item(), abs=1e-4
    )


@pytest.mark.parametrize("encoder", ["bert", "xlnet"])
def test_our_own_regression_gives_the_same_numbers_there(encoder, trained, cli, tmp_path):
    data = sets.write(tmp_path / "data.jsonl", sets.records("regress"))
    cli(*sets.arguments("regress", trained(encoder), data, tmp_path / "run"))
    cli("export", tmp_path / "run", tmp_path / "export", "--format", "huggingface")
    for folder in ("run", "export"):
        assert_same_classes(
            clozejax.load(tmp_path / folder), *peers.load_strictly(tmp_path / "export")
        )


def published(name, auto):
    import transformers

    peer = getattr(transformers, f"AutoModelFor{auto}").from_pretrained(name).eval()
    return clozejax.load(f"hf:{name}"), peer, transformers.AutoTokenizer.from_pretrained(name)


def test_the_published_cross_encoder_gives_the_same_scores():
    model, *peer = published("cross-encoder/ms-marco-MiniLM-L6-v2", "SequenceClassification")
    documents = [FIRST, SECOND, "Cats purr when they are content."]
    expected = run_peer(*peer, ["why do cats purr"] * 3, documents)[1].logits[:, 0].tolist()
    found = model.predict([{"query": "why do cats purr", "text": text} for text in documents])
    assert [row["score"] for row in found] == pytest.approx(expected, abs=1e-4)


@pytest.mark.slow
@needs_real_data
def test_the_published_tagger_predicts_the_same_tags():
    models = published("dslim/bert-base-NER", "TokenClassification")
    examples = TASKS["tag"].reader().examples(find_sources(str(REAL_DATA / "ner/wikigold")))
    for example in list(examples)[::20]:
        assert_same_tags(*models, list(example.texts))


@pytest.mark.slow
def test_the_published_answerer_gives_the_same_answer():
    models = published("distilbert/distilbert-base-cased-distilled-squad", "QuestionAnswering")
    assert_same_answer(*models, "Where is the café?", "Zoë's  café opened in São Paulo in 1999.")
