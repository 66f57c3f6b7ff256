import html.parser
import json
import math
import shutil

import pytest

import clozejax
from clozejax.main import main
from clozejax.runs.run import write_report
from tests.samples import logged, train_arguments

HOSTILE = '<script>alert("x")</script> $\\frac{$'


class Page(html.parser.HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text, self.paragraphs = [], "", []
        self.feed(source)

    def handle_starttag(self, name, attributes):
        self.tags.append((name, dict(attributes)))
        if ("class", "text") in attributes:
            self.paragraphs.append("")

    def handle_data(self, text):
        self.text += text
        if self.paragraphs and text != "\n":
            self.paragraphs[-1] += text

    def assert_stands_alone(self):
        for name, attributes in self.tags:
            assert name not in ("script", "link", "img", "iframe")
            assert all(
                x.startswith("#") for k, x in attributes.items() if k.endswith(("href", "src"))
            )


def test_a_report_overlays_runs_lists_their_differences_and_keeps_text_as_text(
    trained, cli, tmp_path
):
    odd = shutil.copytree(trained("bert"), tmp_path / HOSTILE.replace("/", ""))
    config = json.loads((odd / "config.json").read_text())
    config["data"]["train"] = HOSTILE
    (odd / "config.json").write_text(json.dumps(config))
    with (odd / "metrics.jsonl").open("a") as file:
        line = {"step": 121, "loss": None, "tokens": 1, "seconds": 9, f"valid_{HOSTILE}": 0.5}
        file.write(json.dumps(line) + '\n{"step": 1')
    cli("report", trained("cloze"), odd, "--out", tmp_path / "both.html")
    page = Page((tmp_path / "both.html").read_text(encoding="utf-8"))
    page.assert_stands_alone()
    for expected in (HOSTILE, odd.name, "model.encodertwo_towerbert", "Tokens per second"):
        assert expected in page.text
    assert f"{logged(trained('cloze'))[-1]['valid_loss']:.4f}" in page.text
    assert "model.width" not in page.text
    assert sum(name == "svg" for name, _ in page.tags) == 10


def test_a_run_writes_its_report_also_when_it_diverges(corpus, cli, refusal, tmp_path, monkeypatch):
    monkeypatch.setattr("clozejax.runs.run.write_report", write_report)
    cli(*train_arguments("cloze", corpus, tmp_path / "good", train__steps=2))
    assert "2 of 2" in (tmp_path / "good/report.html").read_text()
    refusal(
        *train_arguments("cloze", corpus, tmp_path / "bad", optimizer__learning_rate=1e30), code=1
    )
    assert "21 of 120" in (tmp_path / "bad/report.html").read_text()


def test_a_report_overwrites_nothing_else(trained, refusal, tmp_path):
    assert "not a workdir" in refusal("report", tmp_path)
    for name, message in {"config.json": "nothing in it shows", "run.json": "an input"}.items():
        assert message in refusal("report", trained("cloze"), "--out", trained("cloze") / name)


@pytest.mark.parametrize("preset", ["cloze", "bert"])
def test_a_scored_page_keeps_the_text_and_shows_what_the_model_prefers(
    trained, preset, tmp_path, capsys
):
    lines = ["The cat barks  at night.", "", f"naïve 🙂 中文 {HOSTILE}", "The owl hoots. " * 20]
    (tmp_path / "text.txt").write_text("\n".join(lines), encoding="utf-8")
    command = ["score", str(trained(preset)), str(tmp_path / "text.txt"), "--html"]
    assert main([*command, str(tmp_path / "page.html")]) == 0
    capsys.readouterr()
    assert main(command) == 0
    source = capsys.readouterr().out
    assert source == (tmp_path / "page.html").read_text("utf-8")
    page, model = Page(source), clozejax.load(trained(preset))
    page.assert_stands_alone()
    assert page.paragraphs == lines

    titles = [attributes["title"] for _, attributes in page.tags if "title" in attributes]
    bits = -model.score(lines[0])[0].token_logprobs[1] / math.log(2)
    best = model.fill("The [MASK] barks at night.")[0].fillers[0]
    assert titles[1] == f"{bits:.1f} bits; prefers “{best.token}” ({best.probability:.0%})"
    assert any("data-preferred" in attributes for _, attributes in page.tags)
