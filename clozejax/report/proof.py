"""Shows a text coloured by surprisal, with the model's own choice above what it doubts most."""

import math
import re
from collections.abc import Iterable, Iterator

from clozejax.model.proofreading import Finding
from clozejax.model.results import Score
from clozejax.model.word_odds import WordOdds
from clozejax.report.page import Markup, element, opening

DOUBLED = "(doubled)"
"""What is shown in place of an empty suggestion."""
_BLANK_LINES = re.compile(r"(?:\r?\n[ \t]*+)+\r?\n")
_DARKEST_BITS = 20
# The model's choice is shown once it is this much likelier than what is written: 32 times.
_SHOWN_FROM_BITS = 5


def _shade(bits: float) -> str:
    return f"background:rgba(235,80,40,{0.7 * min(bits / _DARKEST_BITS, 1):.2f})"


def _opening(title: str, hint: str) -> str:
    scale = [element("span", f"\u2002{bits}\u2002", style=_shade(bits)) for bits in range(0, 21, 5)]
    note = element("p", "Surprise in bits: ", *scale, f". {hint}", class_="note")
    return f"{opening(f'clozejax: {title}')}{note}\n"


def surprise_opening() -> str:
    return _opening(
        "surprise",
        "Above a token stands what the model much prefers, and a word that it does not know is "
        "underlined. Point at a token for its figures.",
    )


def proofread_opening() -> str:
    return _opening("proof", "Above a likely mistake stands the model's suggestion.")


def _token_spans(score: Score) -> Iterator[tuple[int, int, list[int]]]:
    """Yields spans of the text with their tokens' indices. Tokens that share a character merge."""
    start = end = 0
    indices: list[int] = []
    for index, (first, last) in enumerate(score.offsets.tolist()):
        if first >= end and score.text[start:end].strip():
            yield start, end, indices
            indices = []
        if not indices:
            start = first
        end = max(end, last)
        indices.append(index)
    if indices:
        yield start, end, indices


def scored_line(score: Score) -> Markup:
    """Renders a scored text as it was written. The score must hold the model's preferred tokens."""
    parts: list[str] = []
    position = 0
    for start, end, indices in _token_spans(score):
        written = score.text[start:end].lstrip()
        bits = -math.fsum(score.token_logprobs[index] for index in indices) / math.log(2)
        (token, *_), (logprob, *_), unknown = score.alternatives[indices[0]]
        token, lead_bits = token.strip(), (logprob - score.token_logprobs[indices[0]]) / math.log(2)
        title = f"{bits:.1f} bits; prefers “{token}” ({math.exp(logprob):.0%})"
        marked = {"class_": "unknown"} if unknown else {}
        shown = element("span", written, style=_shade(bits), title=title, **marked)
        if lead_bits >= (0 if unknown else _SHOWN_FROM_BITS) and token and token != written:
            shown = element("ruby", shown, data_preferred=token)
        parts += [score.text[position : end - len(written)], shown]
        position = end
    return element("p", *parts, score.text[position:], class_="text", dir="auto")


def proofread_text(
    prose: str, words: Iterable[tuple[WordOdds, Finding | None]], heading: str | None
) -> str:
    """Renders a proofread text as it was written, with one element for each paragraph."""
    paragraphs: list[list[str]] = [[]]
    position = 0
    for word, finding in words:
        *ends, start = _BLANK_LINES.split(prose[position : word.start])
        for end in ends:
            paragraphs[-1].append(end)
            paragraphs.append([])
        shown, position = prose[word.start : word.end], word.end
        if word.is_prose:
            bits = -word.logprob / math.log(2)
            odds = f"; log-odds {finding.log_odds:.1f}" if finding else ""
            shown = element("span", shown, style=_shade(bits), title=f"{bits:.1f} bits{odds}")
        if finding:
            shown = element("ruby", shown, data_preferred=finding.suggestion or DOUBLED)
        paragraphs[-1] += [start, shown]
    paragraphs[-1].append(prose[position:].rstrip())
    elements = [element("p", *parts, class_="text", dir="auto") for parts in paragraphs]
    if heading:
        elements.insert(0, element("h2", heading))
    return "\n".join(elements)
