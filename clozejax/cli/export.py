"""Writes a model to a folder that stands alone."""

import argparse
import logging

import clozejax
from clozejax.cli import arguments as shared
from clozejax.disk.ownership import check_not_input
from clozejax.disk.paths import as_path

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_model(parser, computes=False)
    parser.add_argument("folder", metavar="DIR", help="new, empty, or an earlier export")
    parser.add_argument("--format", choices=["orbax", "huggingface", "onnx"], default="orbax")
    parser.add_argument(
        "--int8", action="store_true", help="for onnx: 8-bit weights, smaller and faster on a CPU"
    )


def run(arguments: argparse.Namespace) -> None:
    check_not_input(as_path(arguments.folder), [as_path(arguments.model)])
    model = clozejax.load(arguments.model)
    model.save(arguments.folder, format=arguments.format, int8=arguments.int8)
    log.info("The model is in %s.", arguments.folder)
