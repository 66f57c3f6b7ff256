"""Prints a JSON line for each query, with its nearest documents; or a TREC run."""

import argparse

from clozejax import ReadOptions
from clozejax.cli import arguments as shared
from clozejax.cli.output import print_json, print_line
from clozejax.errors import require
from clozejax.retrieval.trec import run_line


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_model(parser)
    parser.add_argument(
        "documents", metavar="DOCUMENTS", help=f"prose, TREC's tags, {shared.FILE_HELP}"
    )
    parser.add_argument("queries", metavar="QUERIES", nargs="?", help="lines, records or topics")
    parser.add_argument(
        "--query", action="append", metavar="TEXT", help="in place of QUERIES; may be repeated"
    )
    parser.add_argument("--hybrid", action="store_true", help="also match words, with BM25")
    parser.add_argument("--top", type=shared.positive, default=10, metavar="K", help="default: 10")
    parser.add_argument("--rerank", metavar="MODEL", help="a cross-encoder that orders the hits")
    shared.add_read_options(parser, "depth")
    parser.add_argument("--format", choices=["json", "trec"], default="json")
    shared.add_prompts(parser)
    parser.add_argument(
        "--no-cache", dest="cache", action="store_false", help="keep no vectors on disk afterwards"
    )
    names = ("text_column", "id_column", "query_column", "query_ids", "encoding", "input_format")
    shared.add_read_options(parser.add_argument_group("reading"), *names)


def run(arguments: argparse.Namespace) -> None:
    names = arguments.documents, arguments.queries
    require(names != ("-", "-"), "Standard input can hold the documents or the queries, not both.")
    require(
        bool(arguments.queries) != bool(arguments.query), "Give either QUERIES or --query TEXT."
    )
    documents = shared.existing(arguments.documents)
    queries = arguments.query or shared.existing(arguments.queries)
    how = shared.pick(arguments, "top", "hybrid", "rerank", "cache")
    how |= shared.pick(arguments, "query_prompt", "document_prompt")
    model = shared.load_model(arguments)
    for result in model.iter_hits(documents, queries, ReadOptions.of(vars(arguments)), **how):
        if arguments.format == "json":
            print_json(result)
            continue
        for rank, hit in enumerate(result["hits"], 1):
            print_line(run_line(result["query_id"], hit["doc_id"], rank, hit["score"]))
