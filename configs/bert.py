"""BERT. `base_paper` and `large_paper` are as Devlin et al. (2019) trained them.

`base` and `large` leave out the dropout on attention weights, which rules out a fused attention
kernel. The others suit a CPU.
"""

from ml_collections import ConfigDict

from clozejax.config import default_config, pick_variant


def published(width: int, layers: int, attention_dropout: float) -> ConfigDict:
    config = default_config()
    config.tokenizer.update(kind="wordpiece", vocab_size=30_522, lowercase=True)
    config.data.max_length = 512
    config.model.update(
        encoder="bert",
        width=width,
        layers=layers,
        heads=width // 64,
        activation="gelu",
        pre_norm=False,
        norm_epsilon=1e-12,
        positions="learned",
        init="normal",
        dropout=0.1,
        attention_dropout=attention_dropout,
    )
    config.objective.update(name="masked", next_sentence=True)
    config.train.update(
        steps=1_000_000, batch_size=256, remat=layers > 12, unroll=layers <= 12, keep_every=100_000
    )
    config.train.update(eval_every=5000, checkpoint_every=1000, log_every=100)
    config.optimizer.update(
        name="adamw",
        learning_rate=1e-4,
        warmup=10_000,
        schedule="linear",
        epsilon=1e-6,
        bias_correction=False,
        weight_decay=0.01,
    )
    return config


def tiny() -> ConfigDict:
    """With about the size and the running time of `cloze:tiny`."""
    config = default_config()
    config.tokenizer.update(kind="wordpiece", vocab_size=4096)
    config.data.max_length = 64
    config.model.update(
        encoder="bert",
        width=128,
        layers=4,
        heads=2,
        ffn_width=512,
        activation="gelu",
        pre_norm=False,
        positions="rotary",
        init="xavier",
    )
    config.objective.update(name="masked", mask_share=0.3)
    config.train.update(steps=3000, batch_size=32, unroll=True, loss_chunks=1)
    config.optimizer.update(
        name="muon",
        learning_rate=5e-3,
        adapt_rate=2e-4,
        schedule="hold",
        warmup=0.05,
        beta2=0.98,
        weight_decay=0.01,
    )
    return config


def tiny_tuned() -> ConfigDict:
    """With the tokenizer and the blocks of `cloze:tiny`, which `transformers` has no class for."""
    config = tiny()
    config.tokenizer.kind = "bpe"
    config.model.update(layers=5, ffn_width=384, activation="relu2", pre_norm=True, bias=False)
    config.model.qk_norm = True
    return config


def get_config(variant: str = "tiny") -> ConfigDict:
    variants = {"tiny": tiny(), "tiny_tuned": tiny_tuned()}
    for size, (width, layers) in {"base": (768, 12), "large": (1024, 24)}.items():
        variants[size] = published(width, layers, attention_dropout=0.0)
        variants[f"{size}_paper"] = published(width, layers, attention_dropout=0.1)
    return pick_variant(variants, variant)
