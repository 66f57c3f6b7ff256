"""The two-tower model as Baevski et al. (2019) published it.

The sinusoids, the combination layer's norms and the character CNN's details follow the authors'
code. What neither that nor the paper settles is marked "Assumed".
"""

from ml_collections import ConfigDict

from clozejax.config import default_config, pick_variant


def bpe_large() -> ConfigDict:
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
        scale_combination=True,  # Assumed: the paper is silent, and the authors' code does not.
        dropout=0.1,
        attention_dropout=0.1,
        activation_dropout=0.05,
    )
    config.objective.name = "cloze"
    config.train.update(steps=1_000_000, remat=True, loss_chunks=16, keep_every=100_000)
    # The paper's V100s ran in float16, which `auto` chooses there. Assumed: bfloat16 on newer ones.
    config.train.precision = "auto"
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


def cnn_large() -> ConfigDict:
    config = bpe_large()
    # Assumed: words are split at spaces and punctuation, not by Moses.
    config.tokenizer.update(kind="word", vocab_size=1_000_000)
    config.model.update(characters=128, cutoffs="60000,220000")
    return config


def cnn_base() -> ConfigDict:
    config = cnn_large()
    config.tokenizer.vocab_size = 700_000
    # Assumed: the paper's 12 heads in the combination layer do not divide the width.
    config.model.update(layers=6, query="sum", combination_heads=16)
    config.train.steps = 600_000
    return config


def _shrunk(config: ConfigDict) -> ConfigDict:
    """The same recipe, with the size and running time of `cloze:tiny`."""
    config.data.max_length = 64
    config.model.update(width=128, layers=2, heads=2, ffn_width=512, combination_heads=4)
    config.train = default_config().train
    config.train.update(steps=2100, batch_size=32, unroll=True)
    config.optimizer.warmup = 0.1
    return config


def bpe_tiny() -> ConfigDict:
    config = _shrunk(bpe_large())
    config.tokenizer.vocab_size = 4096
    return config


def cnn_tiny() -> ConfigDict:
    config = _shrunk(cnn_large())
    config.tokenizer.vocab_size = 20_000
    config.model.update(characters=16, cutoffs="2000,8000")
    config.train.update(steps=1500, loss_chunks=8)
    return config


def get_config(variant: str = "bpe_tiny") -> ConfigDict:
    variants = (cnn_base, cnn_large, bpe_large, cnn_tiny, bpe_tiny)
    return pick_variant({build.__name__: build for build in variants}, variant)()
