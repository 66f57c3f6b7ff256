"""Randomly initialised `transformers` models, saved as folders."""

import tokenizers

from tests import samples

SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
BERT_LIKE = SIZES | {"intermediate_size": 48, "max_position_embeddings": 66}
FAMILIES = {
    "bert": BERT_LIKE,
    "distilbert": SIZES | {"hidden_dim": 48, "max_position_embeddings": 64},
    "roberta": BERT_LIKE | {"type_vocab_size": 1, "layer_norm_eps": 1e-5},
    "xlm-roberta": BERT_LIKE | {"type_vocab_size": 1, "hidden_act": "gelu_new"},
    "roformer": BERT_LIKE,
    "xlnet": {"d_model": 32, "n_layer": 2, "n_head": 4, "d_inner": 48},
    "camembert": BERT_LIKE | {"type_vocab_size": 1},
    "albert": BERT_LIKE | {"embedding_size": 16, "num_hidden_layers": 3},
    "electra": BERT_LIKE | {"embedding_size": 16},
    "mpnet": BERT_LIKE,
    "modernbert": BERT_LIKE
    | {"num_hidden_layers": 4, "local_attention": 6, "classifier_pooling": "mean"}
    | dict.fromkeys(["bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"], 2),
    "deberta-v2": BERT_LIKE
    | {"relative_attention": True, "pos_att_type": "p2c|c2p", "position_biased_input": False}
    | {"position_buckets": 8, "max_relative_positions": 12, "share_att_key": True}
    | {"norm_rel_ebd": "layer_norm"},
}
GPT2 = {"n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": 32}


def peer_tokenizer(family):
    import transformers

    words = sorted(set(samples.prose(50).lower().replace(".", " .").split()))
    letters = list("abcdefghijklmnopqrstuvwxyzT")
    if family in ("bert", "distilbert", "roformer", "albert", "electra", "deberta-v2"):
        pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words, "##s", "##dog"]
        kind = (
            transformers.DistilBertTokenizer
            if family == "distilbert"
            else transformers.BertTokenizer
        )
        return kind(vocab={piece: index for index, piece in enumerate(pieces)})
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    merges = [("Ġ", "c"), ("a", "t"), ("Ġc", "at")]
    if family == "gpt2":
        pieces = [*alphabet, "Ġc", "at", "Ġcat", "<|endoftext|>"]
        return transformers.GPT2Tokenizer({piece: at for at, piece in enumerate(pieces)}, merges)
    if family in ("roberta", "modernbert"):
        pieces = ["<s>", "<pad>", "</s>", "<unk>", *alphabet, "Ġc", "at", "Ġcat", "<mask>"]
        return transformers.RobertaTokenizer({piece: at for at, piece in enumerate(pieces)}, merges)
    specials = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    if family == "xlnet":
        specials = ["<unk>", "<s>", "</s>", "<cls>", "<sep>", "<pad>", "<mask>", "<eod>", "<eop>"]
    pieces = [(p, 0.0) for p in specials] + [
        (p, -5.0) for p in [*"▁.<>", *letters, *(f"▁{w}" for w in words)]
    ]
    if family == "xlnet":
        # Since version 5, it gives a pair's types only when it is told to.
        inputs = ["input_ids", "token_type_ids", "attention_mask"]
        return transformers.XLNetTokenizer(vocab=pieces, model_input_names=inputs)
    return transformers.XLMRobertaTokenizer(vocab=pieces)


def save_peer(folder, family, auto="AutoModelForMaskedLM", **settings):
    import torch
    import transformers

    tokenizer = peer_tokenizer(family)
    settings = FAMILIES.get(family, GPT2) | {"vocab_size": len(tokenizer)} | settings
    config = transformers.AutoConfig.for_model(
        family, pad_token_id=tokenizer.pad_token_id, **settings
    )
    if family == "xlnet" and auto == "AutoModelForMaskedLM":
        auto = "AutoModelForCausalLM"
    torch.manual_seed(0)
    kind = getattr(transformers, auto)
    model = (kind.from_config(config) if auto.startswith("Auto") else kind(config)).eval()
    with torch.no_grad():
        for weight in model.parameters():
            if weight.requires_grad:
                weight += 0.15 * torch.randn_like(weight)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model, tokenizer


def load_strictly(folder, may_lack=()):
    """By the class that the folder names, with no other missing weight and no unexpected one."""
    import transformers

    (name,) = transformers.AutoConfig.from_pretrained(folder).architectures
    model, report = getattr(transformers, name).from_pretrained(folder, output_loading_info=True)
    report["missing_keys"] = set(report["missing_keys"]) - set(may_lack)
    assert not any(report.values()), report
    return model.eval(), transformers.AutoTokenizer.from_pretrained(folder)


def plain_loop(model, tokenizer, text, within_word=True):
    """Each token's log-probability, one hidden token and one pass at a time."""
    import torch

    inputs = tokenizer(text, return_tensors="pt")
    ids, words, logprobs = inputs["input_ids"], inputs.word_ids(), []
    for at in (at for at, word in enumerate(words) if word is not None):
        hidden = [
            j for j in range(at, len(words)) if j == at or (within_word and words[j] == words[at])
        ]
        with torch.no_grad():
            if model.config.model_type == "xlnet":
                blocked, target = (
                    torch.zeros(1, len(words), len(words)),
                    torch.eye(len(words))[None, [at]],
                )
                blocked[:, :, hidden] = 1
                logits = model(**inputs, perm_mask=blocked, target_mapping=target).logits[0, 0]
            else:
                masked = ids.clone()
                masked[0, hidden] = tokenizer.mask_token_id
                logits = model(**{**inputs, "input_ids": masked}).logits[0, at]
        logprobs.append(logits.log_softmax(-1)[ids[0, at]].item())
    return logprobs
