"""Each setting that changes the peer's numbers is honoured or refused.

The settings come from the peer's own classes, so one that a new release adds is tried too. A value
with which the peer fails may load here or be refused, but gives no traceback.
"""

import contextlib
import dataclasses
import inspect
import json
import re

import jax
import numpy as np
import pytest

import clozejax
from clozejax.store.huggingface.config_file import hf_mappings
from tests.store import peers

pytestmark = pytest.mark.ci

LONG = "The owl hoots, and the cat purrs in the barn all day, by the old cow."
TEXTS = ["The Cat [E1] purrs,by zoë 中文 ☃.", LONG]
PAIRS = [("The cow", LONG), (LONG, "The [E1] dog.")]
# For a setting whose present value does not suggest another.
ANY = [True, False, 9]


@pytest.fixture(autouse=True)
def quiet_peer():
    import transformers

    transformers.logging.disable_progress_bar()


@contextlib.contextmanager
def changed(path, key, value):
    before = path.read_text()
    path.write_text(json.dumps(json.loads(before) | {key: value}))
    yield
    path.write_text(before)


def same(first, second):
    return len(first) == len(second) and all(
        np.shape(a) == np.shape(b) and np.allclose(a, b, atol=1e-4, rtol=0)
        for a, b in zip(first, second, strict=True)
    )


def outcomes(changes, theirs, ours):
    """Tries each (file, key, value). Gives the keys that were honoured, and those refused."""
    usual, honoured, refused, passed_over = theirs(), set(), set(), []
    assert same(ours(), usual)
    for path, key, value in changes:
        with changed(path, key, value):
            try:
                expected = theirs()
            except KeyboardInterrupt:
                raise
            except BaseException:  # A panic in `tokenizers` is no Exception.
                with contextlib.suppress(clozejax.InputError):
                    clozejax.load(path.parent)
                continue
            if same(expected, usual):
                continue
            try:
                found = ours()
            except clozejax.InputError:
                refused.add(key)
                continue
        honoured.add(key)
        if not same(found, expected):
            passed_over.append((path.name, key, value))
    assert not passed_over
    return honoured, refused


def parameters(function):
    listed = inspect.signature(function).parameters.values()
    return {x.name for x in listed if x.kind not in (x.VAR_KEYWORD, x.VAR_POSITIONAL)} - {"self"}


CONFIG_VALUES = {
    "attn_type": ["uni"],
    "classifier_pooling": ["cls"],
    "global_attn_every_n_layers": [2],
    "layer_types": [["full_attention", "sliding_attention"] * 2, ["sliding_attention"] * 4],
    "norm_rel_ebd": ["none"],
    "pad_token_id": [0, 2],
    "pos_att_type": [["c2p"]],
    "problem_type": ["multi_label_classification"],
    "rope_parameters": [
        {"full_attention": {"rope_type": "default", "rope_theta": 9.0}},
        {"full_attention": {"rope_type": "linear", "factor": 4.0}},
    ],
    "rope_scaling": [{"rope_type": "linear", "factor": 4.0}],
    "summary_type": ["mean"],
    # We always compute in float32, which is what the peer's other precisions approximate.
    "dtype": [],
    "torch_dtype": [],
}


def config_fields(model):
    """Those that the config's class declares, and those that the peer's code reads besides."""
    from transformers import masking_utils

    kind = type(model.config)
    names = {field.name for field in dataclasses.fields(kind)} | set(kind.attribute_map)
    read = r"""(?:config\.|attr\((?:self\.)?config, "|kwargs\.(?:get|pop)\(")([a-z]\w+)"""
    for module in (inspect.getmodule(kind), inspect.getmodule(model), masking_utils):
        names |= set(re.findall(read, inspect.getsource(module)))
    return sorted(name for name in names if not callable(getattr(kind, name, None)))


def other_values(key, value):
    if key in CONFIG_VALUES:
        return CONFIG_VALUES[key]
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, int):
        return [value // 2 if value > 1 else 3]
    if isinstance(value, float):
        return [0.3]
    return ["relu"] if isinstance(value, str) else ANY


@pytest.mark.parametrize("model_type", hf_mappings())
@pytest.mark.parametrize("head", ["words", "labels"])
def test_each_field_of_config_json(tmp_path, model_type, head):
    import torch

    if head == "labels" and not hf_mappings()[model_type].task_heads:
        pytest.skip("We read no such head of this family.")
    auto = "AutoModelForCausalLM" if model_type == "gpt2" else "AutoModelForMaskedLM"
    if head == "labels":
        auto = "AutoModelForSequenceClassification"
    peer, _ = peers.save_peer(tmp_path, model_type, auto)
    texts = PAIRS[0] if head == "labels" else LONG
    batch = clozejax.load(tmp_path).tokenize([texts], length=None if head == "labels" else 16)
    inputs = {"input_ids": torch.tensor(batch["tokens"]).long()}
    if batch["type_ids"].any() and model_type != "distilbert":
        inputs["token_type_ids"] = torch.tensor(batch["type_ids"]).long()

    def theirs():
        model, report = type(peer).from_pretrained(tmp_path, output_loading_info=True)
        assert not report["missing_keys"], "It made those up."
        with torch.no_grad():
            logits = model(**inputs)[0]
        if head == "words":
            return [logits.numpy()]
        several = model.config.problem_type == "multi_label_classification"
        return [(logits.sigmoid() if several else logits.softmax(-1))[0].numpy()]

    def ours():
        model = clozejax.load(tmp_path)
        if head == "labels":
            (found,) = model.predict([{"text": texts[0], "text_pair": texts[1]}])
            return [list(found["probabilities"].values())]

        def logits(params):
            states = model.module.apply({"params": params}, batch).tokens
            states, output = model._backend.objective.apply_word_head(params, states)
            return output.logits(states)

        return [jax.jit(logits)(model.params)]

    fields = config_fields(peer)
    if head == "labels":
        # The words' turn tries the encoder's, so these are the ones that only heads read.
        source = inspect.getsource(inspect.getmodule(peer))
        classes = re.split(r"\nclass ", source)
        heads = "".join(
            x for x in classes if re.match(r"\w*(Classification|Summary|Pooler|Head)", x)
        )
        fields = [key for key in fields if re.search(rf"\b{key}\b", heads)]
    changes = [
        (tmp_path / "config.json", key, value)
        for key in fields
        for value in other_values(key, getattr(peer.config, key, None))
    ]
    honoured, _ = outcomes(changes, theirs, ours)
    wanted = "problem_type" if head == "labels" else hf_mappings()[model_type].settings["heads"][0]
    assert wanted in honoured or model_type in ("xlnet", "mpnet", "roformer")
    assert honoured


def own_tokenizer(model_type):
    """The family's own class, with a marker and a spare token in its vocabulary."""
    import transformers

    words = sorted(set(re.findall(r"\w+|\S", f"{LONG} {LONG.lower()} cow dog zoe 中 文")))
    unigram = [*(f"▁{word}" for word in words), *"▁,.TCabcehoprsuyz", ",by", "[E1]", "spare"]

    def scored(*specials):
        return [(name, 0.0) for name in specials] + [(piece, -5.0) for piece in unigram]

    def numbered(*specials):
        return {piece: at for at, piece in enumerate([*specials, *words, "[E1]", "spare"])}

    roberta = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    bert = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    if model_type in ("roberta", "gpt2", "modernbert"):
        tokenizer = peers.peer_tokenizer(model_type)
        tokenizer.add_tokens(["spare"])
        if model_type == "modernbert":
            backend, names = tokenizer.backend_tokenizer, tokenizer.special_tokens_map
            return transformers.TokenizersBackend(tokenizer_object=backend, **names)
        return tokenizer
    kind, vocabulary = {
        "albert": ("Albert", scored("<pad>", "<unk>", *bert[2:])),
        "camembert": ("Camembert", scored(*roberta)),
        "deberta-v2": ("DebertaV2", scored(*bert)),
        "distilbert": ("DistilBert", numbered(*bert)),
        "mpnet": ("MPNet", numbered(*roberta[:3], "[UNK]", "<mask>")),
        "xlm-roberta": ("XLMRoberta", scored(*roberta)),
        "xlnet": ("XLNet", scored("<unk>", "<s>", "</s>", "<cls>", "<sep>", "<pad>", "<mask>")),
    }.get(model_type, ("Bert", numbered(*bert)))
    return getattr(transformers, f"{kind}Tokenizer")(vocab=vocabulary)


TOKENIZER_VALUES = {
    "added_tokens_decoder": [{"999": {"content": "[E1]", "special": True, "lstrip": True}}],
    "additional_special_tokens": [["[E1]"]],
    "extra_special_tokens": [["[E1]"], {"entity_token": "[E1]"}],
    "entity_token": ["[E1]"],
    "model_input_names": [["input_ids"], ["input_ids", "token_type_ids"]],
    "model_max_length": [11],
    "padding_side": ["left"],
    "tokenizer_class": ["PreTrainedTokenizerFast", "DistilBertTokenizer", "RobertaTokenizerFast"],
    "truncation_side": ["left"],
    "unk_id": [1],
    # transformers fills these in itself, from the folder's other files.
    **{name: [] for name in ("vocab", "merges", "vocab_file", "_spm_precompiled_charsmap")},
}


def tokenizer_fields(tokenizer):
    names = set(tokenizer.SPECIAL_TOKENS_ATTRIBUTES) | set(TOKENIZER_VALUES)
    for kind in type(tokenizer).__mro__:
        if kind.__module__.startswith("transformers") and "__init__" in vars(kind):
            source = inspect.getsource(kind.__init__)
            names |= parameters(kind.__init__)
            names |= set(re.findall(r'kwargs\.(?:get|pop)\("([a-z]\w+)', source))
    return sorted(names)


@pytest.mark.parametrize("model_type", hf_mappings())
def test_each_field_of_tokenizer_config_json(tmp_path, model_type):
    import transformers

    tokenizer = own_tokenizer(model_type)
    tokenizer.model_max_length = 24
    peer, _ = peers.save_peer(tmp_path, model_type, "AutoModel", vocab_size=len(tokenizer) + 3)
    tokenizer.save_pretrained(tmp_path)
    # We put the end-of-text token before GPT-2's text, and it reads no pairs.
    is_gpt2 = model_type == "gpt2"
    examples = [["The Cat [E1] zoë ☃."]] if is_gpt2 else [[TEXTS[0]], [LONG], *PAIRS]
    has_types = model_type == "xlnet" or getattr(peer.config, "type_vocab_size", 0) > 1

    def theirs():
        own, found = transformers.AutoTokenizer.from_pretrained(tmp_path), []
        for texts in examples:
            row = own(*texts, truncation=not is_gpt2)
            ids = row["input_ids"]
            assert max(ids) < peer.config.vocab_size
            found += [ids, np.multiply(row.get("token_type_ids", [0] * len(ids)), has_types)]
        return found

    def ours():
        model, found = clozejax.load(tmp_path), []
        for texts in examples:
            row = model.tokenize([texts], length=32 if is_gpt2 else None)
            kept = row["real" if is_gpt2 else "segment_ids"] > 0
            found += [row["tokens"][kept], row["type_ids"][kept] * has_types]
        return found

    changes = [
        (tmp_path / "tokenizer_config.json", key, value)
        for key in tokenizer_fields(tokenizer)
        for value in TOKENIZER_VALUES.get(key, ["spare"] if key.endswith("_token") else ANY)
    ]
    honoured, _ = outcomes(changes, theirs, ours)
    assert "extra_special_tokens" in honoured
    assert is_gpt2 or {"model_max_length", "truncation_side"} <= honoured


SENTENCE_VALUES = {
    "activation_fn": ["torch.nn.modules.linear.Identity", "torch.nn.modules.activation.Tanh"],
    "config_kwargs": [{"hidden_act": "relu"}],
    "default_prompt_name": ["document"],
    "model_kwargs": [{"attn_implementation": "eager"}, {"hidden_act": "relu"}],
    "modality_config": [{"text": {"method": "forward", "method_output_name": "pooler_output"}}],
    "module_input_name": ["token_embeddings"],
    "module_output_name": ["other"],
    "processor_kwargs": [{"model_max_length": 7}, {"truncation_side": "left"}],
    "prompts": [{"query": "[E1] ", "document": ""}, {"query": "cow [SEP] ", "document": ""}],
    "query_expansion": [{"strategy": "fixed", "length": 30}],
    "similarity_fn_name": ["dot"],
    "transformer_task": ["fill-mask"],
}


@pytest.mark.parametrize("kind", ["SentenceTransformer", "CrossEncoder"])
def test_each_field_of_the_sentence_transformers_files(tmp_path, kind):
    import sentence_transformers
    import transformers
    from sentence_transformers.sentence_transformer import modules

    bare, folder, is_ranker = tmp_path / "bare", tmp_path / "model", kind == "CrossEncoder"
    auto = "AutoModelForSequenceClassification" if is_ranker else "AutoModel"
    _, tokenizer = peers.save_peer(bare, "bert", auto, num_labels=1, vocab_size=80)
    tokenizer = transformers.BertTokenizer(
        vocab=tokenizer.get_vocab(), do_lower_case=False, model_max_length=14
    )
    tokenizer.add_special_tokens({"extra_special_tokens": ["[E1]"]})
    tokenizer.save_pretrained(bare)
    if is_ranker:
        peer = sentence_transformers.CrossEncoder(str(bare))
    else:
        parts = [modules.Transformer(str(bare)), modules.Pooling(32), modules.Normalize()]
        prompts = {"query": "the cow ", "document": "owl "}
        peer = sentence_transformers.SentenceTransformer(modules=parts, prompts=prompts)
    peer.save(str(folder), create_model_card=False)

    def theirs():
        model = type(peer)(str(folder), local_files_only=True)
        if is_ranker:
            return [model.predict(PAIRS)]
        return [
            encode(TEXTS) for encode in (model.encode, model.encode_query, model.encode_document)
        ]

    def ours():
        model = clozejax.load(folder)
        if is_ranker:
            records = [{"query": query, "document": text} for query, text in PAIRS]
            return [[found["score"] for found in model.predict(records)]]
        return [model.embed(TEXTS, prompt_name=name) for name in (None, "query", "document")]

    call = parameters(type(tokenizer).__call__) - {"text", "text_pair"}
    calls = [{"text": {key: value}} for key in sorted(call) for value in ANY]
    calls += [{"common": {"max_length": 7}}, {"text": {"truncation": "only_second"}}]
    values = SENTENCE_VALUES | {"processing_kwargs": calls}
    values |= {"pooling_mode": [*modules.Pooling.POOLING_MODES, ["mean", "max"]]}
    for old, new in (("model", "model"), ("tokenizer", "processor"), ("config", "config")):
        values[f"{old}_args"] = values[f"{new}_kwargs"]
    fields = {
        "sentence_bert_config.json": parameters(modules.Transformer.__init__)
        | {key for key in values if key.endswith("_args")},
        "config_sentence_transformers.json": {*peer._get_model_config(), "truncate_dim"},
        "1_Pooling/config.json": parameters(modules.Pooling.__init__),
        "2_Normalize/config.json": parameters(modules.Normalize.__init__),
    }
    # As names, these would send the peer to the hub.
    names_a_model = {"model_name_or_path", "tokenizer_name_or_path"}
    changes = [
        (folder / file, key, value)
        for file, keys in fields.items()
        for key in sorted(keys - names_a_model)
        for value in values.get(key, ANY)
        if (folder / file).exists()
    ]
    honoured, refused = outcomes(changes, theirs, ours)
    assert {"max_seq_length", "do_lower_case", "processing_kwargs"} <= honoured
    assert is_ranker or {"query_length", "document_length", "prompts"} <= honoured
    assert "config_kwargs" in refused
