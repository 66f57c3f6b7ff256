"""Training a tokenizer on a corpus."""

from collections.abc import Iterable

import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers, trainers

from clozejax.text.tokenizer import Tokenizer

# Training takes quadratic time in a word's length, so longer words are left out of it.
_LONGEST_WORD = 200


def _byte_pairs(size: int, lowercase: bool) -> tuple[tokenizers.Tokenizer, trainers.Trainer]:
    """Byte-level, so that no text is unknown. Any run of white space is one space."""
    backend = tokenizers.Tokenizer(models.BPE())
    steps = [
        normalizers.NFC(),
        normalizers.Replace(tokenizers.Regex(r"\s+"), " "),
        normalizers.Strip(),
    ]
    backend.normalizer = normalizers.Sequence(steps + [normalizers.Lowercase()] * lowercase)
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
    backend.decoder = decoders.ByteLevel()
    return backend, trainers.BpeTrainer(
        vocab_size=size,
        special_tokens=["<pad>", "<unk>", "<s>", "<sep>", "<mask>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )


def _word_pieces(size: int, lowercase: bool) -> tuple[tokenizers.Tokenizer, trainers.Trainer]:
    backend = tokenizers.Tokenizer(models.WordPiece(unk_token="[UNK]"))
    backend.normalizer = normalizers.BertNormalizer(lowercase=lowercase)
    backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    backend.decoder = decoders.WordPiece()
    return backend, trainers.WordPieceTrainer(
        vocab_size=size,
        special_tokens=["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"],
        # A character takes two entries: at the start of a word, and within one.
        limit_alphabet=size // 8,
        show_progress=False,
    )


def train_tokenizer(texts: Iterable[str], kind: str, size: int, lowercase: bool) -> Tokenizer:
    """A tokenizer of `size` pieces, or fewer if the texts do not have that many."""
    backend, trainer = {"bpe": _byte_pairs, "wordpiece": _word_pieces}[kind](size, lowercase)
    shortened = (
        " ".join(word[:_LONGEST_WORD] for word in text.split())
        if len(text) > _LONGEST_WORD
        else text
        for text in texts
    )
    backend.train_from_iterator(shortened, trainer)
    return Tokenizer(backend.to_str())
