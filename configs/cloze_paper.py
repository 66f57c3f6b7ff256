"""The two-tower model as Baevski et al. (2019) published it."""

from typing import Any

from clozejax.config import default_config, pick_variant


def bpe_large() -> Any:
    config = default_config()
    config.tokenizer.vocab_size = 55_000
    config.data.max_length = 512  # Assumed: the paper gives this only for its fixed blocks.
    config.model.update(
        encoder="two_tower",
        width=1024,
        layers=12,
        heads=16,
        ffn_width=4096,
        activation="relu",
        positions="sinusoidal",
        zero_slot=True,
        query="concat",
        combination_heads=32,
        dropout=0.1,
        attention_dropout=0.1,
        activation_dropout=0.05,
    )
    config.objective.name = "cloze"
    config.train.update(steps=1_000_000, remat=True, loss_chunks=16, keep_every=100_000)
    config.train.update(eval_every=5000, checkpoint_every=1000, log_every=100)
    config.train.batch_size = 256  # Assumed: the paper gives none.
    config.optimizer.update(
        name="sgd",
        momentum=0.99,
        clip_norm=0.1,
        learning_rate=1.0,
        adapt_rate=0.1,  # Assumed: the paper never continues pretraining.
        start_rate=1e-7,
        final_rate=1e-4,
        warmup=16_000,
        schedule="cosine",
    )
    return config


def bpe_tiny() -> Any:
    """The same recipe, with the size, tokenizer and running time of `cloze:tiny`."""
    config = bpe_large()
    config.tokenizer.vocab_size = 4096
    config.data.max_length = 64
    config.model.update(width=128, layers=2, heads=2, ffn_width=512, combination_heads=4)
    config.train = default_config().train
    config.train.update(steps=2100, batch_size=32, unroll=True)
    config.optimizer.warmup = 0.1
    return config


def get_config(variant: str = "bpe_tiny") -> Any:
    return pick_variant({"bpe_tiny": bpe_tiny, "bpe_large": bpe_large}, variant)()
