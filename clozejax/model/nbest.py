"""N-best lists and their references, from ESPnet's folders or from records."""

import dataclasses
import itertools
import math
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from clozejax.disk.paths import as_path
from clozejax.errors import InputError, flag
from clozejax.io.cells import parse_cell
from clozejax.io.detect import Guess, detect
from clozejax.io.files import File
from clozejax.io.find import find_sources
from clozejax.io.formats import Format
from clozejax.io.options import ReadOptions
from clozejax.io.record import Record, check_text
from clozejax.io.source import Data, Source

_RANK_FOLDER = re.compile(r"(\d+)best_recog")
_TENSOR = re.compile(r"tensor\(([^,()]*).*\)")
_TRN_LINE = re.compile(r"(.*)\((\S+)\)\s*")
_REFERENCES = ("ref.trn", "ref_wer.trn")
_LISTS = ("hypotheses", "hyps", "nbest")


@dataclasses.dataclass(frozen=True)
class NBest:
    id: Any
    texts: list[str]
    scores: list[float]
    """The first pass's: log-probabilities, so that higher is better."""
    reference: str | None = None
    other_fields: dict[str, Any] = dataclasses.field(default_factory=dict)


def _score(value: Any, where: str) -> float:
    try:
        score = float(_TENSOR.sub(r"\1", str(value).strip()))
    except ValueError:
        score = math.nan
    if not math.isfinite(score):
        raise InputError(f"{where}: expected a score, found {value!r:.40}.")
    return score


def _by_id(path: Path, encoding: str) -> dict[str, tuple[str, str]]:
    """Returns each id's text and place, from Kaldi's `id text` or sclite's `text (id)`."""
    numbered = enumerate(File(path).lines(encoding), 1)
    lines = [(f"{path}, line {number}", line) for number, line in numbered if line.strip()]
    id_last = ".trn" in path.suffixes
    texts: dict[str, tuple[str, str]] = {}
    for where, line in lines:
        match = _TRN_LINE.fullmatch(check_text(line, where))
        if id_last and not match:
            raise InputError(f"{where}: expected `text (id)`.")
        name, text = (match[2], match[1]) if match and id_last else [*line.split(None, 1), ""][:2]
        if name in texts:
            raise InputError(f"{where}: the id {name!r} is used twice.")
        texts[name] = text.strip(), where
    return texts


def _espnet(folders: list[Path], encoding: str) -> list[NBest]:
    lists: dict[str, NBest] = {}
    for folder in sorted(folders, key=lambda path: (int(path.name.split("best")[0]), path)):
        texts, scores = (_by_id(folder / name, encoding) for name in ("text", "score"))
        if odd := sorted(texts.keys() ^ scores.keys()):
            raise InputError(f"{folder}: {odd[0]!r} is in only one of `text` and `score`.")
        for name, (text, _) in texts.items():
            nbest = lists.setdefault(name, NBest(name, [], []))
            nbest.texts.append(text)
            nbest.scores.append(_score(*scores[name]))
    return list(lists.values())


def _lists_in(source: Source, options: ReadOptions) -> Iterator[NBest]:
    format = detect(
        source,
        options,
        [Guess(Format.JSON, lambda x: x.first_line.lstrip()[:1] == "["), Guess(Format.JSON_LINES)],
    )
    for number, record in enumerate(source.records(options, _LISTS, format)):
        fields, where, listed = record.fields, record.where, parse_cell(record.get(*_LISTS))
        if (
            not listed
            or not isinstance(listed, list)
            or not all(isinstance(x, dict) for x in listed)
        ):
            raise InputError(f'{where}: the hypotheses must be a list of {{"text", "score"}}.')
        hypotheses = [Record(hypothesis, where) for hypothesis in listed]
        name, reference = record.find("id"), record.find("reference", "ref")
        used = (name, reference, record.find(*_LISTS))
        yield NBest(
            fields[name] if name else number,
            [hypothesis.text("text") for hypothesis in hypotheses],
            [_score(hypothesis.get("score"), where) for hypothesis in hypotheses],
            record.text(reference) if reference else None,
            {key: value for key, value in fields.items() if key not in used},
        )


def _with_references(lists: list[NBest], path: Path, encoding: str) -> list[NBest]:
    """Adds references. ESPnet puts a speaker before each id, so an id may end one in the file."""
    texts = {name: text for name, (text, _) in _by_id(path, encoding).items()}
    by_ending: dict[str, list[str]] = {}
    for name, text in texts.items():
        for mark in re.finditer("[-_]", name):
            by_ending.setdefault(name[mark.end() :], []).append(text)
    joined = []
    for nbest in lists:
        name = str(nbest.id)
        matches = [texts[name]] if name in texts else by_ending.get(name, [])
        if len(matches) != 1:
            raise InputError(f"{path} has {len(matches)} references for {name!r}.")
        joined.append(dataclasses.replace(nbest, reference=matches[0]))
    return joined


def _refuse_rising_scores(lists: Sequence[NBest], source: Data) -> None:
    """Refuses scores that rise down the lists: they are costs, or the lists come worst first."""
    steps = [b - a for nbest in lists for a, b in itertools.pairwise(nbest.scores) if a != b]
    if sum(step > 0 for step in steps) > 0.75 * len(steps):
        raise InputError(
            f"{source}: the scores rise down each list, as costs do. Add {flag('costs', True)} if "
            f"a lower one is better, or {flag('costs', False)} if a higher one is."
        )


def read_nbest(
    data: Data,
    references: str | os.PathLike[str] | None = None,
    options: ReadOptions | None = None,
    costs: bool | None = None,
) -> list[NBest]:
    """Without `references`, an ESPnet folder's own `ref.trn` or `ref_wer.trn` is read."""
    options = options or ReadOptions()
    sources, encoding = find_sources(data, options), options.encoding
    paths = [source.path for source in sources if source.path]
    by_source: dict[Data, list[NBest]]
    if folders := {path.parent for path in paths if _RANK_FOLDER.fullmatch(path.parent.name)}:
        by_source = {data: _espnet(list(folders), encoding)}
        # ESPnet also scores characters and tokens, in folders beside score_wer.
        of_words = (path for path in paths if path.parent.name not in ("score_cer", "score_ter"))
        references = references or next((x for x in of_words if x.name in _REFERENCES), None)
    else:
        by_source = {source: list(_lists_in(source, options)) for source in sources}
    lists = list(itertools.chain.from_iterable(by_source.values()))
    if not lists:
        raise InputError(f"{data} holds no n-best lists.")
    if costs:
        lists = [dataclasses.replace(one, scores=[0 - x for x in one.scores]) for one in lists]
    elif costs is None:
        for name, its_lists in by_source.items():
            _refuse_rising_scores(its_lists, name)
    if references:
        return _with_references(lists, as_path(references), encoding)
    if 0 < (missing := sum(nbest.reference is None for nbest in lists)) < len(lists):
        raise InputError(f"{data}: {missing} of its {len(lists)} lists have no reference.")
    return lists
