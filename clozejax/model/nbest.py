"""N-best lists and their references, from ESPnet's folders or JSON Lines."""

import dataclasses
import itertools
import math
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from clozejax.disk.paths import as_path
from clozejax.errors import InputError
from clozejax.io.files import Source, check_text, find_files, open_text
from clozejax.io.json_files import json_objects
from clozejax.io.records import Record

_RANK_FOLDER = re.compile(r"(\d+)best_recog")
_TENSOR = re.compile(r"tensor\(([^,()]*).*\)")
_TRN_LINE = re.compile(r"(.*)\((\S+)\)\s*")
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
    """Each id's text and place, from Kaldi's `id text` or sclite's `text (id)`."""
    with open_text(path, encoding) as file:
        lines = [(f"{path}, line {n}", line) for n, line in enumerate(file, 1) if line.strip()]
    id_last = ".trn" in path.suffixes
    found: dict[str, tuple[str, str]] = {}
    for where, line in lines:
        match = _TRN_LINE.fullmatch(check_text(line, where))
        if id_last and not match:
            raise InputError(f"{where}: expected `text (id)`.")
        name, text = (match[2], match[1]) if match and id_last else [*line.split(None, 1), ""][:2]
        if name in found:
            raise InputError(f"{where}: the id {name!r} is used twice.")
        found[name] = text.strip(), where
    return found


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


def _json_lists(path: Path, encoding: str) -> Iterator[NBest]:
    for number, (where, fields) in enumerate(json_objects(path, encoding)):
        record = Record(fields, where)
        given = record.get(*_LISTS)
        if not given or not isinstance(given, list) or not all(isinstance(x, dict) for x in given):
            raise InputError(f'{where}: the hypotheses must be a list of {{"text", "score"}}.')
        hypotheses = [Record(hypothesis, where) for hypothesis in given]
        name, reference = record.find(["id"]), record.find(["reference", "ref"])
        used = (name, reference, record.find(_LISTS))
        yield NBest(
            fields[name] if name else number,
            [hypothesis.text("text") for hypothesis in hypotheses],
            [_score(hypothesis.get("score"), where) for hypothesis in hypotheses],
            record.text(reference) if reference else None,
            {key: value for key, value in fields.items() if key not in used},
        )


def _with_references(lists: list[NBest], path: Path, encoding: str) -> list[NBest]:
    """ESPnet puts a speaker's name before each id, so an id may also end one of the file's."""
    texts = {name: text for name, (text, _) in _by_id(path, encoding).items()}
    by_ending: dict[str, list[str]] = {}
    for name, text in texts.items():
        for mark in re.finditer("[-_]", name):
            by_ending.setdefault(name[mark.end() :], []).append(text)
    joined = []
    for nbest in lists:
        name = str(nbest.id)
        found = [texts[name]] if name in texts else by_ending.get(name, [])
        if len(found) != 1:
            raise InputError(f"{path} has {len(found)} references for {name!r}.")
        joined.append(dataclasses.replace(nbest, reference=found[0]))
    return joined


def _refuse_rising_scores(lists: Sequence[NBest], source: Source | Path) -> None:
    """Refuses scores that rise down the lists: they are costs, or the lists come worst first."""
    steps = [b - a for nbest in lists for a, b in itertools.pairwise(nbest.scores) if a != b]
    if sum(step > 0 for step in steps) > 0.75 * len(steps):
        raise InputError(
            f"{source}: the scores rise down each list, as costs do. Add --costs if a lower one is "
            "better, or --no-costs if a higher one is."
        )


def read_nbest(
    source: Source,
    references: str | os.PathLike[str] | None = None,
    encoding: str = "utf-8",
    costs: bool | None = None,
) -> list[NBest]:
    """Without `references`, an ESPnet folder's own `ref.trn` or `ref_wer.trn` is read."""
    files = find_files(source)
    parents = {path.parent for path in files if hasattr(path, "parent")}
    folders = [folder for folder in parents if _RANK_FOLDER.fullmatch(folder.name)]
    if folders:
        by_source: dict[Any, list[NBest]] = {source: _espnet(folders, encoding)}
        # ESPnet also scores characters and pieces, in folders beside score_wer.
        own = [path for path in files if re.fullmatch(r"ref(_wer)?\.trn", path.name)]
        own = [path for path in own if path.parent.name not in ("score_cer", "score_ter")]
        references = references or (str(own[0]) if own else None)
    else:
        by_source = {path: list(_json_lists(path, encoding)) for path in files}
    lists = list(itertools.chain.from_iterable(by_source.values()))
    if not lists:
        raise InputError(f"{source} holds no n-best lists.")
    if costs:
        lists = [dataclasses.replace(one, scores=[0 - x for x in one.scores]) for one in lists]
    elif costs is None:
        for name, its_lists in by_source.items():
            _refuse_rising_scores(its_lists, name)
    if references:
        return _with_references(lists, as_path(references), encoding)
    if 0 < (missing := sum(nbest.reference is None for nbest in lists)) < len(lists):
        raise InputError(f"{source}: {missing} of its {len(lists)} lists have no reference.")
    return lists
