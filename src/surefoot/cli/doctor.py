"""`surefoot doctor`."""

import argparse
import dataclasses
import json

from surefoot.errors import command_line, printable
from surefoot.runs.doctor import LEAST_ITERATIONS, examine
from surefoot.runs.folder import CONFIG
from surefoot.runs.vitals import Vitals


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="A run folder. The run may still be going on.")
    parser.add_argument("--json", action="store_true", help="Print one JSON list of findings.")


def run(arguments: argparse.Namespace) -> None:
    vitals = Vitals.read(arguments.run)
    findings = examine(vitals)
    if arguments.json:
        print(json.dumps([dataclasses.asdict(finding) for finding in findings]))
        return
    paragraphs = [str(finding) for finding in findings]
    if len(vitals.rows) < LEAST_ITERATIONS:
        paragraphs.append(f"Judging the policy takes {LEAST_ITERATIONS} updates, and it has had {len(vitals.rows)}.")
    elif not any(finding.serious for finding in findings):
        paragraphs.insert(0, f"No problem found in {vitals.steps:,} steps{'' if vitals.summary else ' so far'}.")
    if first := next((finding for finding in findings if finding.serious and finding.settings), None):
        command = command_line("train", "--config", vitals.path / CONFIG, *first.flags)
        paragraphs.append(f"To repeat the run with the first change:\n  {command}")
    print(printable("\n\n".join(paragraphs)))
