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
import tokenizers
from safetensors.numpy import load_file, save_file
from tokenizers import processors

import clozejax
from clozejax.store.huggingface.export import write_huggingface
from clozejax.store.saved import ModelConfig, SavedModel, write_model
from clozejax.text.vocabulary import train_tokenizer
from tests import samples

TEXTS = ["The cat purrs in the barn all day.", "The OWL."]
PROMPTS = "config_sentence_transformers.json"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    root = tmp_path_factory.mktemp("original")
    tokenizer = train_tokenizer([samples.prose(50)], "wordpiece", 200, True)
    shape = samples.architecture("bert", vocab_size=tokenizer.vocab_size, pooler=True)
    params = samples.random_params(samples.objective(shape, next_sentence=True))
    description = ModelConfig(shape, "bert", tokenizer.roles, 128, "masked")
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


def list_modules(folder, *kinds):
    named = [kind if "." in kind else f"sentence_transformers.models.{kind}" for kind in kinds]
    modules = [{"type": x, "path": f"{at}_{x.split('.')[-1]}"} for at, x in enumerate(named)]
    (folder / "modules.json").write_text(json.dumps(modules))


def make_bare(folder):
    rewrite(folder, lambda tensors: {n[5:]: x for n, x in tensors.items() if n[:5] == "bert."})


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


def counted_vocabulary(folder):
    only_a_vocabulary(folder)
    pieces = (folder / "vocab.txt").read_text().split()
    (folder / "vocab.txt").write_text("".join(f"{piece} 7\n" for piece in pieces))


def japanese(folder):
    only_a_vocabulary(folder)
    edit(folder / "config.json", tokenizer_class="BertJapaneseTokenizer")


def other_class(folder):
    only_a_vocabulary(folder)
    edit(folder / "tokenizer_config.json", tokenizer_class="PhobertTokenizer")


def post_process(folder, processor):
    backend = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    backend.post_processor = processor
    backend.save(str(folder / "tokenizer.json"))
    return backend


def without_class_token(folder):
    post_process(folder, processors.TemplateProcessing("$A [SEP]", None, [("[SEP]", 3)]))


def flipped_bit(folder):
    data = bytearray((folder / "model.safetensors").read_bytes())
    data[-100] ^= 1
    (folder / "model.safetensors").write_bytes(data)


def other_tokenizer(folder):
    other = train_tokenizer([samples.prose(50).replace("cat", "bat")], "wordpiece", 60, True)
    other.save(folder / "tokenizer.json")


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
    make_bare(folder)
    edit(
        folder / "1_Pooling/config.json",
        pooling_mode_mean_tokens=True,
        pooling_mode_cls_token=False,
    )
    edit(folder / "sentence_bert_config.json", max_seq_length=6)
    list_modules(folder, "Transformer", "Pooling", "Normalize")
    model = clozejax.load(folder)
    mean = model.module.apply(
        {"params": model.params}, model.tokenize(TEXTS[:1], length=6)
    ).tokens.mean(1)
    np.testing.assert_allclose(model.embed(TEXTS[:1]), mean / np.linalg.norm(mean), atol=1e-5)
    with pytest.raises(clozejax.InputError, match="no trained head"):
        model.score(TEXTS)

    list_modules(folder, "Transformer", "Pooling", "Normalize", "Dense")
    with pytest.raises(clozejax.InputError, match=r"uses Dense.*`pool`"):
        clozejax.load(folder).embed(TEXTS)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda f: edit(f / "config.json", model_type="t5"),
            "'t5', which is not supported.*xlnet",
        ),
        (counted_vocabulary, "vocab.txt is not WordPiece"),
        (japanese, "needs BertJapaneseTokenizer"),
        (other_class, "needs PhobertTokenizer to read its vocab.txt"),
        (without_class_token, "lays a pair out as"),
        (flipped_bit, "fails its checksum"),
        (other_tokenizer, "other tokens than its weights"),
        (lambda f: edit(f / PROMPTS, default_prompt_name="query"), "no prompt of that name"),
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
    description = ModelConfig(shape, "bert", saved.tokenizer.roles, 128)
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
    pooled = dataclasses.replace(saved.config, sentence_pooling=recipe | {"unsupported": ""})
    write_huggingface(folder, dataclasses.replace(saved, config=pooled))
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


@pytest.mark.parametrize("kind", [processors.RobertaProcessing, processors.BertProcessing])
def test_a_pair_gets_the_ids_of_the_tokenizers_own_post_processor(original, folder, tmp_path, kind):
    specials = original[0]._saved.tokenizer.specials
    backend = post_process(folder, kind(("[CLS]", specials.cls), ("[SEP]", specials.sep)))
    clozejax.load(folder).save(tmp_path / "again", format="huggingface")
    for source in (folder, tmp_path / "again"):
        for texts in (TEXTS, TEXTS[:1]):
            row, theirs = clozejax.load(source).tokenize([texts]), backend.encode(*texts)
            assert row["tokens"][0].tolist() == theirs.ids
            assert row["type_ids"][0].tolist() == theirs.type_ids


def test_without_a_post_processor_the_class_decides_and_withheld_types_are_zero(folder):
    assert clozejax.load(folder).tokenize([TEXTS])["type_ids"].any()
    edit(folder / "tokenizer_config.json", model_input_names=["input_ids", "attention_mask"])
    plain = clozejax.load(folder).tokenize([TEXTS])
    assert not plain["type_ids"].any()
    post_process(folder, None)
    edit(folder / "tokenizer_config.json", tokenizer_class="XLMRobertaTokenizerFast")
    assert clozejax.load(folder).tokenize([TEXTS])["tokens"].size == plain["tokens"].size + 1


@pytest.mark.parametrize(
    ("kinds", "message"),
    [
        (["Transformer", "Normalize"], "the modules Transformer, Normalize"),
        (["Transformer"], "the modules Transformer"),
        (["Transformer", "CNN", "Normalize"], "uses CNN"),
        (["own.Transformer", "Pooling"], "uses own.Transformer"),
        (["Pooling"], "config.json is missing"),
    ],
)
def test_a_pipeline_that_we_do_not_run_is_refused_and_not_left_out(folder, kinds, message):
    edit(folder / "1_Pooling/config.json", pooling_mode="mean")
    list_modules(folder, *kinds)
    with pytest.raises(clozejax.InputError, match=message):
        clozejax.load(folder).embed(TEXTS)


def test_prompts_and_a_truncated_width_are_followed_and_exported_again(folder, tmp_path, cli):
    edit(folder / "1_Pooling/config.json", pooling_mode="mean")
    list_modules(folder, "Transformer", "Pooling", "Normalize")
    expected = clozejax.load(folder).embed([f"the cow {text}" for text in TEXTS])[:, :5]
    prompts = {"query": "the cow ", "document": "owl "}
    edit(folder / PROMPTS, prompts=prompts, default_prompt_name="query", truncate_dim=5)
    (tmp_path / "lines.txt").write_text("\n".join(TEXTS))
    cli("export", folder, tmp_path / "ours")
    cli("export", tmp_path / "ours", tmp_path / "theirs", "--format=huggingface")
    cli("embed", tmp_path / "theirs", tmp_path / "lines.txt", "--out", tmp_path / "x.npy")
    np.testing.assert_allclose(np.load(tmp_path / "x.npy"), expected, atol=1e-6)
    assert json.loads((tmp_path / "theirs" / PROMPTS).read_text())["prompts"] == prompts


def test_a_partly_filled_cache_offline_gives_the_same_vectors_or_none(
    folder, tmp_path, monkeypatch
):
    make_bare(folder)
    edit(folder / "1_Pooling/config.json", pooling_mode="max")
    list_modules(folder, "Transformer", "Pooling", "Normalize")
    repository, commit = tmp_path / "hub/models--some--model", "1" * 40
    snapshot = shutil.copytree(folder, repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)

    with pytest.raises(clozejax.InputError, match=f"cache lacks .*{PROMPTS}"):
        clozejax.load("hf:some/model").embed(TEXTS)
    (absent := repository / ".no_exist" / commit).mkdir(parents=True)
    for name in (PROMPTS, "sentence_bert_config.json"):
        (absent / name).touch()
    expected = clozejax.load(folder).embed(TEXTS)
    np.testing.assert_array_equal(clozejax.load("hf:some/model").embed(TEXTS), expected)

    shutil.rmtree(snapshot / "1_Pooling")
    for message in ("config.json is missing", r"cache lacks \(modules.json"):
        with pytest.raises(clozejax.InputError, match=message):
            clozejax.load("hf:some/model").embed(TEXTS)
        (snapshot / "modules.json").unlink(missing_ok=True)


def test_a_folder_that_transformers_saved_from_our_export_is_not_ours(original, folder):
    edit(folder / "config.json", transformers_version="5.0.0")
    with pytest.raises(clozejax.InputError, match="holds something else"):
        original[0].save(folder, format="huggingface")
