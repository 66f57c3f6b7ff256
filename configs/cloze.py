"""The two-tower model with our own recipe. docs/results.md has the measurements behind it."""

from ml_collections import ConfigDict

from clozejax.config import default_config, pick_variant, stage_of_recipe

# width, blocks per tower, heads, vocabulary, sequence length, batch size, steps
SIZES = {
    "tiny": (128, 2, 2, 4096, 64, 32, 2000),
    "small": (384, 4, 6, 16384, 128, 128, 30_000),
    "base": (768, 6, 12, 32768, 512, 256, 100_000),
    "large": (1024, 12, 16, 32768, 512, 512, 200_000),
}
# For `SIZE_stable`, `SIZE_long` and `SIZE_decay`: the longer sequence length, and each stage's end.
STAGES = {
    "tiny": (256, (1400, 1600, 2000)),
    "small": (512, (22_000, 26_000, 30_000)),
    "base": (2048, (80_000, 90_000, 100_000)),
    "large": (2048, (160_000, 180_000, 200_000)),
}


def get_config(variant: str = "tiny") -> ConfigDict:
    size, _, stage = variant.partition("_")
    if stage and size in STAGES:
        return stage_of_recipe(f"cloze:{size}", stage, *STAGES[size])
    width, layers, heads, vocabulary, length, batch_size, steps = pick_variant(SIZES, variant)
    config = default_config()
    config.tokenizer.vocab_size = vocabulary
    config.data.max_length = length
    config.model.update(
        encoder="two_tower",
        width=width,
        layers=layers,
        heads=heads,
        ffn_width=3 * width,
        activation="relu2",
        bias=False,
        positions="rotary",
        query="residual",
        # It is measured only up to a width of 256, and would add an estimated 9% to `base`'s step.
        qk_norm=variant in ("tiny", "small"),
    )
    config.objective.update(name="cloze", whole_words=True)
    config.train.update(steps=steps, batch_size=batch_size)
    config.optimizer.update(
        name="muon",
        learning_rate=1e-2 * 128 / width,
        adapt_rate=1e-3 * 128 / width,
        schedule="hold",
        warmup=0.05,
        beta2=0.98,
        weight_decay=0.01,
    )
    config.train.unroll = variant != "large"
    if variant != "tiny":
        config.train.update(loss_chunks=16, remat=variant == "large", keep_every=steps // 5)
    return config
