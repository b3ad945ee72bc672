"""What tuning found, and whether the fresh seeds bear it out."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from surefoot.config.files import placeholders, plain
from surefoot.errors import command_line
from surefoot.studies.results import Comparison
from surefoot.studies.search import Record
from surefoot.studies.tuning_plan import DEFAULTS, START, WINNER

WINNER_FILE = "winner.yaml"
LEAST_SEEDS = 3  # with two, a pair of equal variants would have separate intervals one time in three
_RIVALS = {START: "the starting settings", DEFAULTS: "the defaults"}
_SENTENCES = {
    "better": "The winner is better than {}.",
    "worse": "The winner is worse than {0}. Keep {0}.",
    "no better": "The winner is no better than {}, as far as these seeds can tell: their intervals overlap.",
    "same": "The winner is no better than {}: it is the same settings.",
    "unreliable": "The winner is not shown to be better than {}: it failed on a fresh seed.",
    "unknown": f"The winner is not shown to be better than {{}}: that takes scores from {LEAST_SEEDS} seeds of each.",
}


@dataclass(frozen=True, repr=False)
class Tuning(os.PathLike[str]):
    """A tuning study's folder. `settings` are the winner's, for `train`, and `comparison` is the re-run."""

    path: Path
    settings: dict[str, Any]
    winner: Record
    trials: list[Record]
    comparison: Comparison
    rivals: list[str]

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def file(self) -> Path:
        """The winner's settings as YAML."""
        return self.path / WINNER_FILE

    @property
    def score(self) -> float | None:
        """The winner's on the fresh seeds. Its score in the search flatters it, since it was chosen for that."""
        return self.comparison.rows[0]["score"]

    @property
    def verdicts(self) -> dict[str, str]:
        """How the winner stands against each rival."""
        rows = {row["variant"]: row for row in self.comparison.rows}
        return {rival: judge(rows[WINNER], rows.get(rival)) for rival in self.rivals}

    @property
    def sentences(self) -> list[str]:
        return [_SENTENCES[verdict].format(_RIVALS[rival]) for rival, verdict in self.verdicts.items()]

    def __repr__(self) -> str:
        command = command_line("train", "--config", self.file)
        if placeholders(plain(self.settings)):  # no file can hold a lambda
            command = "surefoot.train(**tuning.settings), where tuning is what tune returned"
        return "\n".join([str(self.comparison), "", *self.sentences, f"To train with the winner:\n  {command}"])


def judge(winner: dict[str, Any], rival: dict[str, Any] | None) -> str:
    """Given two rows of a comparison. A rival has no row if it is the winner over again."""
    if rival is None:
        return "same"
    if winner["failed_seeds"]:
        return "unreliable"
    if len(winner["seeds"]) >= LEAST_SEEDS and not rival["seeds"]:
        return "better"
    if min(len(winner["seeds"]), len(rival["seeds"])) < LEAST_SEEDS:
        return "unknown"
    (low, high), (rival_low, rival_high) = winner["interval"], rival["interval"]
    return "better" if low > rival_high else "worse" if high < rival_low else "no better"
