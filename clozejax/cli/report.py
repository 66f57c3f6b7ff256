"""Writes one HTML page on the runs: their curves overlaid, their metrics and their differences."""

import argparse
import logging

from clozejax.cli.output import writing
from clozejax.disk.links import check_no_links
from clozejax.disk.ownership import is_page
from clozejax.disk.paths import as_path

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("workdirs", metavar="WORKDIR", nargs="+", type=as_path, help="or a sweep")
    parser.add_argument(
        "--out",
        type=as_path,
        metavar="FILE.html",
        help="default: report.html, in the workdir if there is only one",
    )


def run(arguments: argparse.Namespace) -> None:
    from clozejax.report.runs import report_page

    workdirs = arguments.workdirs
    out = arguments.out or (workdirs[0] if len(workdirs) == 1 else as_path(".")) / "report.html"
    if not arguments.out:
        check_no_links(out.parent, [out.name])
    page = report_page(workdirs)
    # A run's record holds its mistakes on the validation texts, and so does the page.
    patterns = ("run.json", "rate-*/run.json")
    records = [file for folder in workdirs for pattern in patterns for file in folder.glob(pattern)]
    with writing(out, is_page, read=records) as partial:
        partial.write_text(page, encoding="utf-8")
    log.info("The report is in %s.", out)
