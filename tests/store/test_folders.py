"""Hugging Face folders as they are really published. None of this needs PyTorch."""

import dataclasses
import json
import shutil
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import clozejax
from clozejax.store.huggingface.export import write_huggingface
from clozejax.store.saved import Description, SavedModel, write_model
from clozejax.text.vocabulary import train_tokenizer
from tests import samples

TEXTS = ["The cat purrs in the barn all day.", "The OWL."]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    root = tmp_path_factory.mktemp("original")
    tokenizer = train_tokenizer([samples.prose(50)], "wordpiece", 200, True)
    shape = samples.architecture("bert", vocab_size=tokenizer.vocab_size, pooler=True)
    params = samples.random_params(samples.objective(shape, next_sentence=True))
    description = Description(shape, "bert", tokenizer.roles, 128, "masked")
    write_model(root / "ours", SavedModel(description, tokenizer, params))
    model = clozejax.load(root / "ours")
    model.save(root / "theirs", format="huggingface")
    return model, root / "theirs"


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original[1], tmp_path / "model")


def edit(path, **changes):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | changes))


def rewrite(folder, change):
    save_file(change(load_file(folder / "model.safetensors")), folder / "model.safetensors")


def only_a_vocabulary(folder):
    pieces = json.loads((folder / "tokenizer.json").read_text())["model"]["vocab"]
    (folder / "vocab.txt").write_text("\r\n".join(sorted(pieces, key=pieces.get)), newline="")
    for file in folder.glob("tokenizer*"):
        file.unlink()


def sharded(folder):
    tensors = load_file(folder / "model.safetensors")
    (folder / "model.safetensors").unlink()
    files = {
        name: f"model-0000{at % 2 + 1}-of-00002.safetensors" for at, name in enumerate(tensors)
    }
    for file in set(files.values()):
        save_file({name: x for name, x in tensors.items() if files[name] == file}, folder / file)
    edit(folder / "model.safetensors.index.json", weight_map=files)


def old_names(folder):
    def renamed(tensors):
        tensors["bert.embeddings.position_ids"] = np.arange(128)[None]
        tensors["cls.predictions.decoder.weight"] = tensors[
            "bert.embeddings.word_embeddings.weight"
        ]
        tensors["cls.predictions.decoder.bias"] = tensors.pop("cls.predictions.bias")
        return {
            n.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): x
            for n, x in tensors.items()
        }

    rewrite(folder, renamed)


def own_truncation(folder):
    cut = {"direction": "Right", "max_length": 4, "strategy": "LongestFirst", "stride": 0}
    edit(folder / "tokenizer.json", truncation=cut)


def with_code(folder):
    (folder / "modeling.py").write_text("raise SystemExit('the folder ran')")
    edit(folder / "config.json", auto_map={"AutoModel": "modeling.Model"})


@pytest.mark.parametrize(
    "change", [only_a_vocabulary, sharded, old_names, own_truncation, with_code]
)
def test_a_folder_in_another_form_is_the_same_model(original, folder, change):
    change(folder)
    model = clozejax.load(folder)
    jax.tree.map(np.testing.assert_array_equal, model.params, original[0].params)
    jax.tree.map(np.testing.assert_array_equal, model.tokenize(TEXTS), original[0].tokenize(TEXTS))


def test_half_precision_weights_load_as_float32(original, folder):
    rewrite(folder, lambda tensors: {name: x.astype(jnp.bfloat16) for name, x in tensors.items()})
    table = clozejax.load(folder).params["embedding"]
    assert table.dtype == jnp.float32
    np.testing.assert_allclose(table, original[0].params["embedding"], rtol=2**-8)


def test_a_bare_encoder_embeds_by_its_own_pooling_and_refuses_to_score(folder):
    rewrite(folder, lambda tensors: {n[5:]: x for n, x in tensors.items() if n[:5] == "bert."})
    edit(
        folder / "1_Pooling/config.json",
        pooling_mode_mean_tokens=True,
        pooling_mode_cls_token=False,
    )
    edit(folder / "sentence_bert_config.json", max_seq_length=6)
    modules = [{"type": "models.Pooling", "path": "1_Pooling"}, {"type": "models.Normalize"}]
    (folder / "modules.json").write_text(json.dumps(modules))
    model = clozejax.load(folder)
    mean = model.module.apply(
        {"params": model.params}, model.tokenize(TEXTS[:1], length=6)
    ).tokens.mean(1)
    np.testing.assert_allclose(model.embed(TEXTS[:1]), mean / np.linalg.norm(mean), atol=1e-5)
    with pytest.raises(clozejax.InputError, match="no trained head"):
        model.score(TEXTS)

    (folder / "modules.json").write_text(json.dumps([*modules, {"type": "models.Dense"}]))
    with pytest.raises(clozejax.InputError, match=r"uses Dense.*--pool"):
        clozejax.load(folder).embed(TEXTS)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda f: edit(f / "config.json", model_type="gpt2"),
            "'gpt2', which is not supported.*xlnet",
        ),
        (lambda f: edit(f / "config.json", position_embedding_type="relative_key"), "relative_key"),
        (lambda f: edit(f / "config.json", num_hidden_layers=3), "lacks 16 of its weights"),
        (lambda f: edit(f / "config.json", intermediate_size=7), "config.json gives .* the shape"),
        (
            lambda f: (f / "model.safetensors").rename(f / "pytorch_model.bin"),
            "Pickled.*save_pretrained",
        ),
        (lambda f: (f / "model.safetensors").write_text("version git-lfs"), "cannot be read"),
        (
            lambda f: (f / "tokenizer.json").rename(f / "spiece.model"),
            "no tokenizer.json.*save_pretrained",
        ),
    ],
)
def test_a_folder_that_cannot_be_used_gets_a_message_that_says_why(folder, change, message):
    change(folder)
    with pytest.raises(clozejax.InputError, match=message):
        clozejax.load(folder)


def test_an_architecture_that_transformers_lacks_is_not_exported(original, tmp_path):
    saved = original[0]._saved
    shape = samples.architecture("bert", vocab_size=saved.tokenizer.vocab_size, pre_norm=True)
    description = Description(shape, "bert", saved.tokenizer.roles, 128)
    write_model(
        tmp_path,
        SavedModel(description, saved.tokenizer, samples.random_params(samples.objective(shape))),
    )
    with pytest.raises(clozejax.InputError, match=r"model.pre_norm=True"):
        clozejax.load(tmp_path).save(tmp_path / "out", format="huggingface")


def test_loading_and_exporting_need_no_pytorch(folder):
    program = """
import sys
sys.modules["torch"] = sys.modules["transformers"] = None
import clozejax
clozejax.load(sys.argv[1]).save(sys.argv[1], format="huggingface")
"""
    subprocess.run([sys.executable, "-c", program, folder], cwd=samples.ROOT, check=True)


def test_an_export_over_an_earlier_one_does_not_inherit_its_pooling(original, folder):
    recipe = {"pool": "cls", "normalize": True, "max_length": 9, "lowercase": False}
    saved = original[0]._saved
    pooled = dataclasses.replace(saved.description, sentence_pooling=recipe | {"unsupported": ""})
    write_huggingface(folder, dataclasses.replace(saved, description=pooled))
    assert not np.allclose(clozejax.load(folder).embed(TEXTS), original[0].embed(TEXTS), atol=1e-3)
    original[0].save(folder, format="huggingface")
    np.testing.assert_array_equal(clozejax.load(folder).embed(TEXTS), original[0].embed(TEXTS))

    edit(folder / "1_Pooling/config.json", pooling_mode_cls_token=True)
    with pytest.raises(clozejax.InputError, match=r"1_Pooling/config\.json is in the way"):
        original[0].save(folder, format="huggingface")


def test_an_export_from_a_newer_release_is_refused(folder):
    edit(folder / "config.json", clozejax_format_version=99)
    with pytest.raises(clozejax.InputError, match="newer clozejax"):
        clozejax.load(folder)
