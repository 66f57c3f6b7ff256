"""Finds out what a run would read of a corpus, and estimates each source's tokens and epochs."""

import dataclasses
import itertools
import statistics
from collections.abc import Sequence

from clozejax.corpus.corpus import Corpus, Passage
from clozejax.disk.json_text import JsonObject
from clozejax.io.detect import detect
from clozejax.io.formats import Format
from clozejax.io.notes import Notes
from clozejax.runs.branch import find_parent
from clozejax.runs.corpora import named_tokenizer
from clozejax.spec.keys import RunSpec
from clozejax.text.tokenizer import Tokenizer
from clozejax.text.vocabulary import train_tokenizer

CORPUS_CHARACTERS = 2**25
"""No more of a corpus is kept, so that a huge one takes seconds too."""
# Up to these sizes in bytes, a first file is read to its end, to learn its text for each byte.
_LARGEST_PLAIN_FILE, _LARGEST_FILE = 2**27, 2**31
_PLAIN_FORMATS = (Format.LINES, Format.JSON_LINES, Format.CSV, Format.TSV)
_TOKENISED_CHARACTERS = 2**21
_SPECIAL_TOKENS = 2


@dataclasses.dataclass(frozen=True)
class SourceStart:
    """The start of one source, and what that shows of the whole."""

    passages: list[Passage]
    is_complete: bool
    characters: float | None
    """In the whole source. None if its first file is huge, and compressed or binary."""

    @property
    def examples(self) -> list[str]:
        chunks: list[list[str]] = []
        for passage in self.passages:
            if passage.starts_example:
                chunks.append([])
            chunks[-1].append(passage.text)
        return list(map("".join, chunks))

    def sample(self, characters: int) -> list[str]:
        """Returns evenly spaced passages, of about so many characters in all."""
        every = max(sum(len(x.text) for x in self.passages) // characters, 1)
        return [passage.text for passage in self.passages[::every]]


def _characters_per_byte(corpus: Corpus) -> float | None:
    """Measures the first file, or takes a huge one of plain text to have a character in each."""
    first = corpus.sources[0]
    is_plain = detect(first, corpus.options) in _PLAIN_FORMATS and not (
        first.file and first.file.is_compressed
    )
    if is_plain and first.size > _LARGEST_PLAIN_FILE:
        return 1.0
    if first.size > _LARGEST_FILE:
        return None
    documents = dataclasses.replace(
        corpus.only([first]),
        unit="document",
        options=dataclasses.replace(corpus.options, notes=Notes(logged=False)),
    )
    return sum(len(passage.text) for passage in documents) / first.size


def read_start(corpus: Corpus, budget: int) -> SourceStart:
    passages, spent, characters, size = [], 0, 0, 0
    for source in corpus.sources:
        in_file = 0
        for passage in corpus if len(corpus.sources) == 1 else corpus.only([source]):
            passages.append(passage)
            # Each example costs time too, however short it is.
            in_file, spent = in_file + len(passage.text), spent + len(passage.text) + 40
            if spent > budget:
                per_byte = characters / size if size else _characters_per_byte(corpus)
                return SourceStart(passages, False, per_byte and per_byte * corpus.size)
        characters, size = characters + in_file, size + source.size
    # Going through a corpus without any text refuses it.
    passages = passages or list(corpus)
    return SourceStart(passages, True, characters)


def _tokenizer(spec: RunSpec, samples: Sequence[Sequence[str]]) -> Tokenizer:
    """Returns the run's tokenizer if that exists already, or else one trained on the samples."""
    if source := spec.starts_from or spec.tokenizer.path:
        return named_tokenizer(source)
    settings, keeps_spaces = spec.tokenizer, spec.data.examples == "document"
    texts = itertools.chain.from_iterable(samples)
    return train_tokenizer(
        texts, settings.kind, settings.vocab_size, settings.lowercase, keeps_spaces
    )


def _tokens_of_run(spec: RunSpec, corpus_tokens: float, tokens_per_sequence: float) -> float:
    train, step, tokens_before = spec.train, 0, 0.0
    if spec.resume_from:
        parent = find_parent(spec)
        step, tokens_before = (
            parent.step,
            parent.record.position_at(parent.path, parent.step).tokens,
        )
    if train.tokens:
        return max(train.tokens - tokens_before, 0)
    if not train.steps:
        return (train.epochs or 1) * corpus_tokens
    return max(train.steps - step, 0) * train.batch_size * tokens_per_sequence


def _tokens_per_sequence(spec: RunSpec, tokens_per_example: float) -> float:
    """Estimates how many tokens a sequence holds, besides each example's special tokens."""
    span = spec.length - _SPECIAL_TOKENS
    if spec.data.examples != "block":
        span = min(span, max(round(tokens_per_example), 1))
    return spec.objective.reuse or spec.length * span / (span + _SPECIAL_TOKENS)


def describe_sources(spec: RunSpec, starts: dict[str, SourceStart]) -> list[JsonObject]:
    """Estimates each source's `tokens`, its `share` of the run's, and the `epochs` that makes."""
    samples = [start.sample(_TOKENISED_CHARACTERS // len(starts)) for start in starts.values()]
    tokenizer, tokens, per_sequence = _tokenizer(spec, samples), [], []
    for start, sample in zip(starts.values(), samples, strict=True):
        per_character = sum(map(len, tokenizer.ids(sample))) / sum(map(len, sample))
        tokens.append(round(per_character * (start.characters or 0)))
        per_example = per_character * statistics.fmean(map(len, start.examples))
        per_sequence.append(_tokens_per_sequence(spec, per_example))
    shares: Sequence[float | None] = spec.data.shares or [None] * len(tokens)
    epochs: Sequence[float | None] = [None] * len(tokens)
    if all(tokens):
        shares = known = spec.data.shares or [count / sum(tokens) for count in tokens]
        kept = 1 if spec.data.valid else 1 - spec.data.hold_out
        kept = min(kept, (spec.data.max_tokens or sum(tokens)) / sum(tokens))
        corpus_tokens = kept * sum(itertools.compress(tokens, known))
        run = _tokens_of_run(spec, corpus_tokens, statistics.harmonic_mean(per_sequence, known))
        epochs = [round(x * run / (kept * n), 4) for x, n in zip(known, tokens, strict=True)]
    return [
        {"name": name, "tokens": count or None, "share": share, "epochs": passes}
        for name, count, share, passes in zip(starts, tokens, shares, epochs, strict=True)
    ]
