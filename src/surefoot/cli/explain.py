"""`surefoot explain`."""

import argparse

import surefoot


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", default="explain.html", metavar="FILE", help="Where to write. [explain.html]")
    parser.add_argument("--seeds", type=int, default=5, metavar="N", help="Corridor runs of each algorithm. [5]")
    parser.add_argument("--quiet", action="store_true", help="Show only errors.")


def run(arguments: argparse.Namespace) -> None:
    surefoot.explain(arguments.out, seeds=arguments.seeds, quiet=arguments.quiet)
