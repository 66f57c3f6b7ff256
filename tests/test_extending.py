import clozejax
from clozejax.families import FAMILIES
from clozejax.tasks import TASKS
from tests import toy_family, toy_task


def test_a_family_and_a_task_each_take_one_module_and_one_table_entry(
    corpus, tmp_path, monkeypatch
):
    monkeypatch.setitem(FAMILIES, "toy", toy_family.FAMILY)
    monkeypatch.setitem(TASKS, "count", toy_task.Count)

    config = clozejax.config.default_config()
    config.model.update(encoder="toy", width=16, layers=1, heads=2)
    keys = {"tokenizer.vocab_size": 330, "data.max_length": 32, "train.batch_size": 8}
    keys |= {"train.steps": 40, "optimizer.learning_rate": 0.02, "train.loss_chunks": 1}
    clozejax.train(config, train=corpus, overrides=keys).save(tmp_path / "toy")
    model = clozejax.load(tmp_path / "toy")
    seen, unseen = model.score(["The cat purrs all day.", "Zq xj kv wq zz."])
    assert seen.pll > unseen.pll

    records = [{"text": "The cat", "label": 1}, {"text": "The dog", "label": 4}] * 4
    keys = {"train.steps": 60, "train.eval_every": 0, "train.batch_size": 8}
    keys |= {"optimizer.learning_rate": 0.01, "optimizer.head_rate": 0.02}
    clozejax.train("finetune:count", model, records, records, overrides=keys).save(
        tmp_path / "count"
    )
    counter = clozejax.load(tmp_path / "count")
    assert counter.predict(["The dog", "The cat"]) == [{"count": 4}, {"count": 1}]
    assert counter.module.architecture.gain == 3
