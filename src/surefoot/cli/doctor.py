"""`surefoot doctor`."""

import argparse
import dataclasses
import json

from surefoot.errors import command_line, printable
from surefoot.runs.doctor import LEAST_ITERATIONS, examine
from surefoot.runs.findings import Finding
from surefoot.runs.folder import CONFIG, Run
from surefoot.runs.trust import Unnamed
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
        paragraphs.append(_how_to_repeat(vitals, first))
    print(printable("\n\n".join(paragraphs)))


def _how_to_repeat(vitals: Vitals, finding: Finding) -> str:
    """`train --config` imports what its file names, so that command is offered only if the file names nothing."""
    unnamed, path = Unnamed.find(vitals.config.given(), (), False, "train", vitals.path), vitals.path / CONFIG
    purpose = "To repeat the run with the first change"
    flags: list[object] = [*finding.flags]
    if Run(vitals.path).imitation:  # no setting holds the clone
        purpose = "The run began as a clone. To go on from its best policy with the first change"
        flags[:0] = ["--start-from", vitals.path]
    if not unnamed.references:
        return f"{purpose}:\n  {command_line('train', '--config', path, *flags)}"
    return (
        f"{path} refers to code or data that is not built in:\n  {unnamed.listing(unnamed.references)}\n"
        f"{purpose}, name that yourself, and add:\n  {command_line(*flags).removeprefix('surefoot ')}"
    )
