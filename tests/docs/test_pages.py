"""The manual's links lead somewhere, and what it lists is what the package has."""

import argparse
import ast
import importlib
import json
import re

import pytest

import clozejax
from clozejax.config import load_config
from clozejax.main import COMMANDS
from tests.samples import ROOT

DOCS = ROOT / "docs"
PAGES = sorted([*ROOT.glob("*.md"), *DOCS.rglob("*.md"), *DOCS.glob("*.ipynb")])


def prose(page):
    """Its Markdown, without blocks of code."""
    text = page.read_text(encoding="utf-8")
    if page.suffix == ".ipynb":
        cells = json.loads(text)["cells"]
        text = "\n".join("".join(x["source"]) for x in cells if x["cell_type"] == "markdown")
    return re.sub(r"(?ms)^```.*?^```$", "", text)


def anchors(page):
    """As GitHub makes them."""
    titles = re.findall(r"(?m)^#+ (.+)", prose(page))
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def links(page):
    """Each as it is written, with its file and its anchor."""
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        path, _, anchor = link.partition("#")
        yield link, (page.parent / path).resolve() if path else page, anchor


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_to_a_file_and_a_heading(page):
    assert not [
        link
        for link, path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]


def test_the_readme_leads_to_every_page_and_some_page_shows_every_picture():
    assert set(PAGES) - {path for _, path, _ in links(ROOT / "README.md")} == {ROOT / "README.md"}
    assert set(DOCS.glob("images/*")) <= {path for page in PAGES for _, path, _ in links(page)}


def test_the_page_of_errors_quotes_real_messages():
    def spelt(node):
        if isinstance(node, ast.JoinedStr):
            return "".join(x.value if isinstance(x, ast.Constant) else "…" for x in node.values)
        return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""

    trees = (ast.parse(path.read_bytes()) for path in (ROOT / "clozejax").rglob("*.py"))
    messages = "\n".join(filter(None, (spelt(node) for tree in trees for node in ast.walk(tree))))
    _, tables = prose(DOCS / "errors.md").split("## Data")
    quoted = re.findall(r"`(.+?)`", "".join(re.findall(r"(?m)^\| (.+?) \|", tables)))
    assert quoted and not [words for words in quoted if words not in messages]


@pytest.mark.parametrize("name", COMMANDS)
def test_the_page_of_commands_has_every_flag(name):
    parser = argparse.ArgumentParser(add_help=False)
    importlib.import_module(f"clozejax.cli.{name}").add_arguments(parser)
    text, flag = (DOCS / "commands.md").read_text(encoding="utf-8"), r"--[a-z][\w-]*"
    assert re.search(rf"(?m)^{name} ", text)
    assert set(re.findall(flag, parser.format_usage())) <= set(re.findall(flag, text))


def test_the_page_of_commands_has_every_public_name_of_a_model():
    listed = re.findall(r"model\.(\w+)", (DOCS / "commands.md").read_text(encoding="utf-8"))
    assert {name for name in vars(clozejax.Model) if name[0] != "_"} <= set(listed)


def test_the_table_of_presets_has_their_own_sizes():
    rows = re.findall(
        r"(?m)^\| `([\w:]+)` \| [\d.]+M \|(.+)\|.+\|$", prose(DOCS / "pretraining.md")
    )
    assert len(rows) > 15
    for preset, cells in rows:
        config = load_config(preset, needs_data=False)
        sizes = [config.model.layers, config.model.width, config.data.max_length]
        sizes += [config.train.batch_size, config.train.steps]
        assert [int(cell.replace(",", "")) for cell in cells.split("|")] == sizes, preset


def test_the_changelog_begins_with_this_version():
    assert re.findall(r"(?m)^## (.+)", prose(ROOT / "CHANGELOG.md"))[0] == clozejax.__version__
