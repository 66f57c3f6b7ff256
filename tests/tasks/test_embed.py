"""Fine-tuning for search: what is read, the losses, and runs from a file to an export."""

import json
import os
import subprocess

import jax
import numpy as np
import pytest
from scipy.special import logsumexp

import clozejax
from clozejax.corpus.bucketed_batches import BucketedBatches
from clozejax.io.find import find_sources
from clozejax.io.options import ReadOptions
from clozejax.layers.pooling import normalize
from clozejax.tasks import TASKS
from clozejax.tasks.settings import TaskSettings
from tests.samples import COMMAND, PLACES, SOUNDS, logged
from tests.tasks import sets

EMBED = TASKS["embed"]
OTHER = dict(zip(SOUNDS, [*list(SOUNDS)[1:], "cat"], strict=True))
# Each animal belongs with the next one's sound, which pretraining has not taught.
FORMS = {
    "pairs": [{"query": f"The {a} {place}", "text": SOUNDS[OTHER[a]]} for a, place in sets.CASES],
    "triplets": [
        {"anchor": f"The {a} {place}", "positive": SOUNDS[OTHER[a]], "negative": SOUNDS[a]}
        for a, place in sets.CASES
    ],
    "grades": [
        {"text": a, "text_pair": place, "score": at % 3} for at, (a, place) in enumerate(sets.CASES)
    ],
    "classes": [{"text": f"The {a} {place}", "label": a} for a, place in sets.CASES],
}


def read(path, **named):
    reader = EMBED.reader(ReadOptions(**named))
    examples = list(reader.examples(find_sources(str(path))))
    reader.check(examples)
    return reader.describe(examples)


def test_each_form_is_known_by_its_columns(tmp_path):
    def table(rows, **named):
        (tmp_path / "data.csv").write_text(rows)
        return read(tmp_path / "data.csv", **named)

    pair = {"anchor": "a", "positive": "b"}
    assert table("Question,Answer,topic\na,b,x\n,c,y\n") == [pair]
    assert table("anchor,positive,negative_1,negative_2\na,b,c,d\na,b,,d\n") == [
        pair | {"negative": ["c", "d"]},
        pair | {"negative": "d"},
    ]
    assert table("title,body,other\na,b,c\n", text_column="title", pair_column="body,other") == [
        pair | {"negative": "c"}
    ]
    assert table("query,text,label\na,b,1\na,c,1\n")[0] == pair
    graded = table("sentence1,sentence2,score\na,b,0.5\na,c,4\n")
    assert graded[0] == {"text": "a", "text_pair": "b", "score": 0.5}
    classes = "question,answer,topic\na,b,x\nc,d,x\ne,f,y\n"
    assert table(classes, text_column="question", label_column="topic")[2] == {
        "text": "e",
        "label": "y",
    }
    lists = sets.write(tmp_path / "lists.jsonl", [{"query": "a", "pos": ["b", "c"], "neg": ["d"]}])
    assert [(x["positive"], x["negative"]) for x in read(lists)] == [("b", "d"), ("c", "d")]

    for text, fault in {
        "premise,hypothesis,label\na,b,0\nc,d,2\n": "entailment are not grades",
        "text,text_pair,score\na,b,0\nc,d,0\n": "Every pair has the grade 0",
        "text,text_pair,score\na,b,high\n": "line 2: expected a plain number",
        "text,label\na,x\nb,y\n": "No class has two texts",
        "text,other\na,b\n": "embeddings learn from",
    }.items():
        with pytest.raises(clozejax.InputError, match=fault):
            table(text)


def test_a_judged_collection_gives_its_relevant_pairs(tmp_path):
    (tmp_path / "documents.tsv").write_text("d1\tcats\nd2\tdogs\n")
    (tmp_path / "queries.tsv").write_text("q1\twho purrs\n")
    (tmp_path / "qrels.txt").write_text("q1 0 d1 1\nq1 0 d2 0\n")
    assert read(tmp_path) == [{"anchor": "who purrs", "positive": "cats"}]


def mean_loss(batch, slots):
    """Of random vectors, which it also gives."""
    batch = {name: np.array(x) for name, x in batch.items()}
    used = batch["text_ids"] > 0
    vectors = (
        normalize(np.random.default_rng(0).normal(size=(len(used), slots, 6))) * used[..., None]
    )
    task = EMBED(None, None, TaskSettings("embed", 8, head="none"))
    total, count = jax.jit(task.loss_term)(vectors.astype(np.float32), batch | {"used": used})
    return pytest.approx(float(total / count), rel=1e-4), vectors


def surprise(anchor, right, rivals):
    logits = 20 * np.array([right, *rivals]) @ anchor
    return logsumexp(logits) - logits[0]


def test_an_anchor_s_rivals_are_all_candidates_but_its_duplicates():
    # Rows 0 and 1 share an anchor, and 0 and 2 a positive. Row 3 has the first anchor as its
    # positive, and no negative. Row 4 only fills the batch.
    ids = [[1, 2, 3], [1, 4, 5], [6, 2, 7], [8, 1, 0], [0, 0, 0]]
    found, x = mean_loss({"text_ids": ids}, 3)
    negatives = list(x[:3, 2])
    rivals = [negatives, negatives, [*negatives, x[1, 1], x[3, 1]], [*negatives, *x[:3, 1]]]
    assert found == np.mean([surprise(*x[row, :2], rivals[row]) for row in range(4)])


def test_a_text_s_rivals_are_those_of_other_classes():
    found, x = mean_loss({"text_ids": [[1], [2], [2], [3], [0]], "class_id": [0, 0, 0, 1, 0]}, 1)
    a, b, copy, other, _ = x[:, 0]
    first = (surprise(a, b, [other]) + surprise(a, copy, [other])) / 2
    assert found == np.mean([first, surprise(b, a, [other]), surprise(copy, a, [other])])


def test_graded_pairs_are_put_in_order():
    ids = [[1, 2], [3, 4], [5, 6], [0, 0]]
    found, x = mean_loss({"text_ids": ids, "grade": [2, 1, 1, 0]}, 2)
    high, *low = (20 * a @ b for a, b in x[:3])
    assert found == logsumexp([0, *(own - high for own in low)])


def test_classes_come_in_twos_and_each_example_once():
    class_id = np.random.default_rng(0).permutation(np.arange(200) // 4)
    buckets = BucketedBatches([8, 16] * 100, None, 10, 0, class_id)
    batches = [buckets.members(step) for step in range(20)]
    assert sorted(np.concatenate(batches)) == list(range(200))
    assert all((np.bincount(class_id[batch]) % 2 == 0).all() for batch in batches)
    assert {*map(tuple, batches)} != {tuple(buckets.members(step)) for step in range(20, 40)}


@pytest.mark.long
@pytest.mark.parametrize(
    ("form", "encoder", "metric", "least"),
    [
        ("triplets", "bert", "ndcg@10", 0.99),
        pytest.param("grades", "cloze", "spearman", 0.94, marks=pytest.mark.ci),
        pytest.param("classes", "xlnet", "accuracy", 0.99, marks=pytest.mark.ci),
        pytest.param("pairs", "cnn", "ndcg@10", 0.99, marks=pytest.mark.ci),
    ],
)
def test_a_form_is_fitted_and_measured_again(form, encoder, metric, least, trained, cli, tmp_path):
    data, workdir = sets.write(tmp_path / "data.jsonl", FORMS[form]), tmp_path / "run"
    cli(*sets.arguments("embed", trained(encoder), data, workdir))
    (measured,), record = cli("evaluate", workdir, data), (workdir / "run.json").read_text()
    assert measured[metric] > least > json.loads(record)["start"][metric]
    assert json.loads(record)["best"][metric] == pytest.approx(measured[metric], abs=1e-5)

    model, texts = clozejax.load(workdir), ["The cat at night", "barks"]
    first, second = model.embed(texts)
    (predicted,) = model.predict([{"text": texts[0], "text_pair": texts[1]}])
    assert predicted["score"] == pytest.approx(first @ second, abs=1e-5)
    if metric == "ndcg@10":
        assert model.search(list(SOUNDS.values()), texts[0])[0]["hits"][0]["text"] == "barks"


@pytest.mark.ci
def test_negatives_span_all_devices_and_all_parts_of_an_update(trained, cli, tmp_path):
    data = sets.write(tmp_path / "data.jsonl", FORMS["triplets"][:19])
    changes = {"train__batch_size": 8, "train__steps": 4, "train__eval_every": 0}
    cli(*sets.arguments("embed", trained("bert"), data, tmp_path / "one", **changes))
    # Each device then has one row at a time, which alone would have no rival but its own negative.
    changes |= {"mesh__fsdp": 2, "train__accumulate": 2}
    command = sets.arguments("embed", trained("bert"), data, tmp_path / "four", **changes)
    subprocess.run([*COMMAND, *command], env=os.environ | {"JAX_NUM_CPU_DEVICES": "4"}, check=True)
    for one, four in zip(logged(tmp_path / "one"), logged(tmp_path / "four"), strict=True):
        assert four == pytest.approx(one, rel=1e-3, abs=1e-4)


@pytest.mark.ci
def test_sentence_transformers_has_the_same_loss_and_reads_the_export(tmp_path):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss

    from tests.store import peers

    peers.save_peer(tmp_path / "bare", "bert", "AutoModel")
    triplets = list(zip(SOUNDS, SOUNDS.values(), PLACES, strict=False))
    records = [dict(zip(("anchor", "positive", "negative"), x, strict=True)) for x in triplets]
    prompts = ["the cat ", "all day ", "all day "]
    keys = {"task.query_prompt": prompts[0], "task.document_prompt": prompts[1]}
    keys |= {"train.steps": 20, "train.batch_size": 4, "optimizer.learning_rate": 3e-3}
    model = clozejax.train(
        "finetune:embed", tmp_path / "bare", records, records, tmp_path / "run", keys
    )
    peer = SentenceTransformer(str(tmp_path / "bare"))
    columns = [
        peer.encode(list(texts), prompt=prompt, convert_to_tensor=True)
        for texts, prompt in zip(zip(*triplets, strict=True), prompts, strict=True)
    ]
    expected = MultipleNegativesRankingLoss(peer).compute_loss_from_embeddings(columns, None)
    start = json.loads((tmp_path / "run/run.json").read_text())["start"]
    assert start["loss"] == pytest.approx(expected.item(), abs=1e-4)

    model.save(tmp_path / "export", format="huggingface")
    peers.load_strictly(tmp_path / "export")
    tuned, texts = SentenceTransformer(str(tmp_path / "export")), [*SOUNDS, "the owl " * 50]
    for name, encode in (("query", tuned.encode_query), ("document", tuned.encode_document)):
        np.testing.assert_allclose(model.embed(texts, prompt_name=name), encode(texts), atol=1e-4)
    before = peer.encode(texts, normalize_embeddings=True)
    assert np.abs(model.embed(texts) - before).max() > 0.01
    again = clozejax.load(tmp_path / "export").evaluate(records)
    assert again == pytest.approx(model.evaluate(records))
