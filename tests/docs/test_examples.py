"""The README, the guides and the notebook run as they are written."""

import pytest

from tests.docs.examples import blocks, run_page
from tests.docs.stand_ins import write_models
from tests.samples import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/guides/*.md")), ROOT / "docs/tour.ipynb"]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    write_models(folder := tmp_path_factory.mktemp("hub"))
    return folder


@pytest.mark.ci
@pytest.mark.usefixtures("own_registry")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_page_runs_and_leaves_its_results(page, models, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert blocks(page)
    run_page(page, models)
    assert list(tmp_path.rglob("scores.jsonl" if page.stem == "score" else "model.json"))
