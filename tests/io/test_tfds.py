"""Small sets that TFDS itself prepares, with the features of the published ones."""

import json
import sys

import numpy as np
import pytest

from clozejax.corpus.corpus import Corpus
from clozejax.corpus.digests import Digests
from clozejax.disk.cache import Cache
from clozejax.errors import InputError
from clozejax.io import tfds as ours
from clozejax.io.find import find_sources
from clozejax.tasks import TASKS
from tests import samples
from tests.tasks import sets

pytest.importorskip("array_record")

DOCUMENTS = [samples.prose(2, seed) + "naïve\u2028text" for seed in range(40)]


@pytest.fixture(scope="module")
def data_dir(tmp_path_factory):
    import tensorflow_datasets as tfds
    from tensorflow_datasets.core.utils import gcs_utils

    assert gcs_utils._is_gcs_disabled
    root, text = tmp_path_factory.mktemp("tfds"), tfds.features.Text

    def prepare(name, config, features, splits, version="1.0.0"):
        class Builder(tfds.core.GeneratorBasedBuilder, skip_registration=True):
            VERSION = tfds.core.Version(version)
            BUILDER_CONFIGS = (tfds.core.BuilderConfig(name=config),)

            def _info(self):
                kinds = tfds.features.FeaturesDict(features)
                return tfds.core.DatasetInfo(builder=self, features=kinds, disable_shuffling=True)

            def _split_generators(self, dl_manager):
                return {split: self._generate_examples(own) for split, own in splits.items()}

            def _generate_examples(self, records):
                yield from enumerate(records)

        Builder.name = name
        options = tfds.download.DownloadConfig(try_download_gcs=False)
        Builder(data_dir=root, file_format="array_record").download_and_prepare(
            download_config=options
        )

    prepare("c4", "en", {"text": text()}, {"train": [{"text": "Old."}]}, "3.9.0")
    prepare("c4", "en", {"text": text()}, {"train": [{"text": x} for x in DOCUMENTS]}, "3.10.0")
    for config, names, fields in [
        ("mrpc", ["not_equivalent", "equivalent"], ("sentence1", "sentence2")),
        ("mnli", ["entailment", "neutral", "contradiction"], ("premise", "hypothesis")),
    ]:
        features = {name: text() for name in fields} | {"idx": np.int32}
        features["label"] = tfds.features.ClassLabel(names=names)
        pair = dict(zip(fields, ("The cat", "The dog"), strict=True))
        splits = {"train": [pair | {"idx": n, "label": n % 2} for n in range(4)]}
        prepare("glue", config, features, splits | {"test": [pair | {"idx": 7, "label": -1}]})
    answers = tfds.features.Sequence({"text": text(), "answer_start": np.int32})
    features = dict.fromkeys(("id", "context", "question"), text()) | {"answers": answers}
    question = {"id": "q", "context": "é cat, cat", "question": "Who?"}
    given = [{"text": ["cat"], "answer_start": [7]}, {"text": [], "answer_start": []}]
    prepare("squad", "v2.0", features, {"train": [question | {"answers": x} for x in given]})
    return root


@pytest.fixture(autouse=True)
def in_data_dir(data_dir, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(data_dir))


def test_a_corpus_reads_as_its_json_lines_would_by_name_or_folder_and_in_slices(
    data_dir, tmp_path, monkeypatch
):
    file = sets.write(tmp_path / "same.jsonl", [{"text": text} for text in DOCUMENTS])
    expected = list(Corpus.of(str(file)))
    for name in ("c4/en", "c4/en:3.10.0", data_dir / "c4/en", data_dir / "c4/en/3.10.0"):
        assert list(Corpus.of(f"tfds:{name}#train")) == expected
    first, second = (Corpus.of(f"tfds:c4/en#train[{half}]") for half in (":50%", "50%:"))
    assert list(first) + list(second) == expected
    digests = Digests(Cache(tmp_path))
    assert first.identity(digests.of(first)) != second.identity(digests.of(second))
    monkeypatch.setattr(ours, "_SHARD_BYTES", 1000)
    parts = Corpus.of("tfds:c4/en#train").parts(2000)
    assert len(parts) > 2
    assert [passage for part in parts for passage in part] == expected
    assert "tensorflow" not in sys.modules


def examples(task, source, labelled=True):
    return list(TASKS[task].reader(labelled=labelled).examples(find_sources(source)))


def test_glue_and_squad_have_the_labels_of_their_own_files():
    assert [example.label for example in examples("classify", "tfds:glue/mrpc#train")] == [
        0,
        1,
        0,
        1,
    ]
    assert examples("classify", "tfds:glue/mnli#train")[1].label == "neutral"
    (unlabelled,) = examples("classify", "tfds:glue/mnli#test", labelled=False)
    assert unlabelled.record.fields == {"premise": "The cat", "hypothesis": "The dog", "idx": 7}
    assert [x.answers for x in examples("qa", "tfds:squad/v2.0#train")] == [[("cat", 7)], []]


@pytest.mark.long
def test_the_commands_take_such_sources(trained, cli, tmp_path):
    keys = {"data__valid": "tfds:c4/en#train[:4]"}
    (summary,) = cli(
        "prepare", *samples.train_arguments("cloze", "tfds:c4/en#train", tmp_path, **keys)
    )
    assert summary["rows"] > len(DOCUMENTS)
    cli(
        *sets.arguments(
            "classify", trained("bert"), "tfds:glue/mrpc#train", tmp_path, train__steps=2
        )
    )
    assert json.loads((tmp_path / "run.json").read_text())["finished"]
    assert cli("predict", tmp_path, "tfds:glue/mrpc#test")[0]["idx"] == 7


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (
            "tfds:wikipedia/20230601.en#train",
            "tfds build wikipedia/20230601.en --file_format=array_record",
        ),
        ("tfds:c4/en:2.0.0#train", "tfds build c4/en:2.0.0"),
        ("tfds:c4/en", "names no split"),
        ("tfds:c4/en#trian", "trian"),
    ],
)
def test_what_cannot_be_read_is_refused_with_the_remedy(source, message):
    with pytest.raises(InputError, match=message):
        find_sources(source)
