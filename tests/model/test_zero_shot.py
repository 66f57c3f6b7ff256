import csv
import dataclasses
import io

import jax
import numpy as np
import pytest

import clozejax
from clozejax.families import build_encoder, family_of
from clozejax.main import main
from clozejax.model.model import Model
from clozejax.store.saved import ModelConfig, SavedModel
from clozejax.tasks import TASKS
from clozejax.tasks.settings import Columns, TaskSettings
from tests import samples

NLI = TaskSettings(
    "classify", 32, ("neutral", "ENTAILMENT", "contradiction"), columns=Columns(texts=2)
)


@pytest.fixture(scope="module")
def entailing(tokenizer):
    shape = samples.architecture(vocab_size=tokenizer.vocab_size, layers=1)
    description = ModelConfig(shape, family_of(shape).template, tokenizer.roles, 32, task=NLI)
    task = TASKS["classify"](build_encoder(shape), tokenizer.template(description.layout), NLI)
    return SavedModel(description, tokenizer, jax.tree.map(np.asarray, samples.random_params(task)))


def test_a_table_gets_the_columns_that_a_classifier_gives(entailing, cli, capsys, tmp_path):
    Model(entailing).save(tmp_path / "model")
    (table := tmp_path / "a.csv").write_text("id,Body\n1,The cat purrs.\n2,The owl hoots.\n")
    arguments = ["predict", str(tmp_path / "model"), str(table), "--text-column", "body"]
    arguments += ["--labels", "=cat, night owl,", "--template", "{}, {}."]
    found = cli(*arguments)
    assert [list(line) for line in found] == [["id", "Body", "label", "probabilities"]] * 2
    assert list(found[0]["probabilities"]) == ["=cat", "night owl"]
    assert main([*arguments, "--format", "csv"]) == 0
    for row, line in zip(csv.DictReader(io.StringIO(capsys.readouterr().out)), found, strict=True):
        assert row["label"] == line["label"].replace("=", "'=")
        assert float(row["probability"]) == pytest.approx(max(line["probabilities"].values()), 1e-5)


@pytest.mark.parametrize(
    ("task", "options", "cause"),
    [
        (None, {}, "fine-tuned on entailment.*no head"),
        (TaskSettings("tag", 32, NLI.labels), {}, "a head for tag"),
        (
            dataclasses.replace(NLI, labels=(0, 1, 2)),
            {},
            r"no label 'entailment', only \[0, 1, 2\]",
        ),
        (dataclasses.replace(NLI, columns=Columns(texts=1)), {}, "single texts"),
        (NLI, {"labels": "a, a"}, "'a' twice"),
        (NLI, {"labels": " ,"}, "at least one"),
        (NLI, {"labels": ["a", 3]}, "not 3"),
        (NLI, {"template": "About {label}."}, "where the label goes"),
        (NLI, {"template": "cat " * 40 + "{}"}, "no room"),
        (NLI, {"labels": None, "template": "{}"}, "needs `labels`"),
    ],
)
def test_what_cannot_be_classified_so_is_refused(entailing, task, options, cause):
    description = dataclasses.replace(entailing.config, task=task)
    model = Model(dataclasses.replace(entailing, config=description))
    with pytest.raises(clozejax.InputError, match=cause):
        model.predict("The cat purrs.", **{"labels": "a,b"} | options)


def assert_like_the_pipeline(folder, source, texts, calls, tolerance):
    import transformers

    pipeline = transformers.pipeline("zero-shot-classification", folder, device="cpu")
    model = clozejax.load(source)
    for labels, template in calls:
        expected = pipeline(texts, labels, **{"hypothesis_template": template} if template else {})
        found = model.predict(texts, labels=labels, template=template)
        for ours, theirs in zip(found, expected, strict=True):
            wanted = dict(zip(theirs["labels"], theirs["scores"], strict=True))
            assert ours["probabilities"] == pytest.approx(wanted, abs=tolerance)
            assert ours["label"] == theirs["labels"][0]


@pytest.mark.ci
def test_the_probabilities_are_those_of_the_pipeline(tmp_path):
    from tests.store.peers import save_peer

    names = dict(enumerate(["contradiction", "entailment", "neutral"]))
    settings = {"id2label": names, "label2id": {name: at for at, name in names.items()}}
    _, tokenizer = save_peer(tmp_path, "bert", "AutoModelForSequenceClassification", **settings)
    tokenizer.model_max_length = 66
    tokenizer.save_pretrained(tmp_path)
    # The last text is cut, though the second template is the longer part of what is left.
    texts = ["The cat purrs.", "The owl hoots at night.", "The cow moos in the barn. " * 12]
    calls = [(["cat", "owl at night", "dog"], None), (["cat", "cow"], "the hill " * 20 + "{}")]
    assert_like_the_pipeline(str(tmp_path), tmp_path, texts, [*calls, (["owl"], "The {}")], 1e-5)


@pytest.mark.slow
def test_they_are_also_with_published_weights():
    name = "cross-encoder/nli-MiniLM2-L6-H768"
    texts = ["Apple unveils a faster iPhone.", "Leeds won 3-1 at home.", "Rates rise again. " * 200]
    calls = [(["sport", "technology", "the economy"], None), (["sport"], "It is about {}.")]
    assert_like_the_pipeline(name, f"hf:{name}", texts, calls, 1e-4)
