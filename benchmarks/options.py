"""The options that several benchmarks take."""

import argparse
from pathlib import Path


def add_data(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data", type=Path, required=True, help="the data sets, laid out as docs/results.md says"
    )


def add_out(parser: argparse.ArgumentParser, default: str) -> None:
    parser.add_argument(
        "--out", type=Path, default=Path(default), help="where results stay (default: %(default)s)"
    )


def add_tiny(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--tiny",
        action="store_true",
        help="check that the benchmark works, on made-up data and tiny random models",
    )
