"""Prints a JSON line for each query, with its nearest documents; or a TREC run."""

import argparse
import sys
from typing import Any

from clozejax.cli import arguments as shared
from clozejax.cli.task_arguments import add_prompts
from clozejax.errors import InputError
from clozejax.io.files import find_files

_OPTIONS = (
    *("top", "rerank", "depth", "query_prompt", "document_prompt", "cache", "text_column"),
    *("query_column", "id_column", "query_ids", "encoding", "input_format"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_model(parser)
    forms = "plain lines, a table, JSON Lines or TREC's; a folder or a glob; - for standard input"
    parser.add_argument("documents", metavar="DOCUMENTS", help=forms)
    parser.add_argument("queries", metavar="QUERIES", help="the same")
    parser.add_argument("--top", type=shared.positive, default=10, metavar="K", help="default: 10")
    parser.add_argument("--rerank", metavar="MODEL", help="a cross-encoder that orders the hits")
    parser.add_argument(
        "--depth", type=shared.positive, default=100, help="how many it reads (default: 100)"
    )
    parser.add_argument("--format", choices=["json", "trec"], default="json")
    add_prompts(parser)
    parser.add_argument(
        "--no-cache", dest="cache", action="store_false", help="keep no vectors on disk afterwards"
    )
    group = parser.add_argument_group("reading")
    group.add_argument("--text-column", help="the field that holds a document (default: text)")
    group.add_argument("--id-column", help="the field that holds its id (default: doc_id or id)")
    group.add_argument(
        "--query-column", help="the field that holds a query (default: query or text)"
    )
    group.add_argument(
        "--query-ids",
        choices=["auto", "number", "position"],
        default="auto",
        help="position counts the queries from 1, whatever ids they have",
    )
    group.add_argument("--encoding", default="utf-8")
    group.add_argument(
        "--input-format",
        choices=["lines", "csv", "tsv", "jsonl"],
        default="",
        help="how to read both (default: by their extensions, else lines)",
    )


def _print_trec(line: dict[str, Any]) -> None:
    for rank, hit in enumerate(line["hits"], 1):
        for name in (line["query_id"], hit["doc_id"]):
            if len(str(name).split()) > 1:
                raise InputError(f"A TREC run cannot hold the id {name!r}, which has a space.")
        print(line["query_id"], "Q0", hit["doc_id"], rank, f"{hit['score']:.9g}", "clozejax")


def run(arguments: argparse.Namespace) -> None:
    sources = arguments.documents, arguments.queries
    if sources == ("-", "-"):
        raise InputError("Standard input can hold the documents or the queries, not both.")
    for source in sources:
        find_files(source)
    options = {name: getattr(arguments, name) for name in _OPTIONS}
    write = _print_trec if arguments.format == "trec" else shared.print_json
    for line in shared.load_model(arguments)._search(*sources, **options):
        write(line)
        sys.stdout.flush()
