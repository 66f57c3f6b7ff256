"""English that every Python ships: the language reference and the standard library's docstrings.

Sources are parsed, never imported. Each topic or module is a document.
"""

import ast
import json
import re
import sys
import sysconfig
import warnings
import zlib
from collections.abc import Iterator
from pathlib import Path

from clozejax.corpus.token_store import STORE_VERSION
from clozejax.disk.cache import Cache, cached_folder, fingerprint
from clozejax.io.source import Data

SOURCE = "python-docs:"
"""`python-docs:train` and `python-docs:valid` name this corpus in a config."""

_SKIPPED = {"site-packages", "dist-packages", "test", "tests", "idle_test", "encodings", "lib2to3"}
_DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)
_HELD_OUT_EVERY = 16


def _documents() -> Iterator[tuple[str, list[str]]]:
    root = Path(sysconfig.get_path("stdlib"))
    packages = [path for path in root.iterdir() if path.is_dir() and path.name not in _SKIPPED]
    paths = [*root.glob("*.py"), *(file for path in packages for file in path.rglob("*.py"))]
    for path in sorted(paths):
        name = path.relative_to(root)
        if _SKIPPED & set(name.parts):
            continue
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(path.read_bytes())
        except SyntaxError:
            continue
        if name.as_posix() == "pydoc_data/topics.py":
            table = next(node.value for node in tree.body if isinstance(node, ast.Assign))
            yield from ((topic, [text]) for topic, text in ast.literal_eval(table).items())
        else:
            nodes = (node for node in ast.walk(tree) if isinstance(node, _DOCUMENTED))
            yield name.as_posix(), list(filter(None, map(ast.get_docstring, nodes)))


def _is_prose(paragraph: str) -> bool:
    words = paragraph.split()
    plain = sum(word.strip(".,;:()'\"*").isalpha() for word in words)
    return len(words) >= 4 and plain >= 0.7 * len(words) and paragraph.isprintable()


def write_python_docs(folder: Path) -> None:
    """Writes `train.jsonl` and `valid.jsonl`. No sentence occurs twice, in one or across both."""
    seen: set[str] = set()

    def is_new(sentence: str) -> bool:
        key = re.sub(r"\W+", "", sentence.casefold())
        return key not in seen and not seen.add(key)  # type: ignore[func-returns-value]

    lines: dict[str, list[str]] = {"train": [], "valid": []}
    for name, texts in _documents():
        paragraphs = [
            " ".join(part.split()) for text in texts for part in re.split(r"\n\s*\n", text)
        ]
        fresh = [
            " ".join(filter(is_new, re.split(r"(?<=[.!?]) ", paragraph)))
            for paragraph in filter(_is_prose, paragraphs)
        ]
        if text := "\n\n".join(filter(None, fresh)):
            part = "valid" if zlib.crc32(name.encode()) % _HELD_OUT_EVERY == 0 else "train"
            lines[part].append(json.dumps({"name": name, "text": text}) + "\n")
    for part, records in lines.items():
        (folder / f"{part}.jsonl").write_text("".join(records), encoding="utf-8")


def locate(source: Data, cache: str) -> Data:
    """Returns the file of these documents, which it writes if need be. Other data is unchanged."""
    if not (isinstance(source, str) and source.startswith(SOURCE)):
        return source
    folder = Cache.at(cache).local / "python-docs" / fingerprint(STORE_VERSION, sys.version)
    cached_folder(folder, write_python_docs, private=False)
    return str(folder / f"{source.removeprefix(SOURCE)}.jsonl")
