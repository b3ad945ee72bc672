"""What a comparison found, as numbers and as a table."""

import os
import textwrap
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from surefoot.studies.curves import Trial
from surefoot.studies.folder import CHART
from surefoot.studies.statistics import estimate, interquartile_mean, largest_drop, median_arrival


@dataclass(frozen=True, repr=False)
class Comparison(os.PathLike[str]):
    """A study folder, with each variant's finished trials and why its others failed. It prints as a table."""

    path: Path
    title: str
    target: float | None
    trials: dict[str, list[Trial]]
    failures: dict[str, dict[int, str]]

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def chart(self) -> Path:
        return self.path / CHART

    @property
    def rows(self) -> list[dict[str, Any]]:
        """The figures of each variant. One that does not exist is None."""
        return [self._row(name, trials) for name, trials in self.trials.items()]

    def _row(self, name: str, trials: list[Trial]) -> dict[str, Any]:
        scores = [trial.run.score for trial in trials]
        score, low, high = map(float, estimate(scores)) if trials else (None, None, None)
        steps, seconds = ([trial.arrival(self.target, axis) for trial in trials] for axis in ("steps", "seconds"))
        curves = [trial.curves["training"].values for trial in trials]
        drops = [largest_drop(curve) for curve in curves if len(curve)]
        return {
            "variant": name,
            "seeds": [trial.seed for trial in trials],
            "failed_seeds": sorted(self.failures.get(name, {})),
            "scores": scores,
            "score": score,
            "interval": [low, high] if len(trials) > 1 else None,
            "reached": sum(arrival is not None for arrival in steps),
            "steps_to_target": median_arrival(steps),
            "seconds_to_target": median_arrival(seconds),
            "largest_drop": float(interquartile_mean(drops)) if drops else None,
            "worst_drop": max(drops, default=None),
        }

    def cells(self) -> list[list[str]]:
        """The table as text, headings first."""
        table = [self._cells(row) for row in self.rows]
        return [list(table[0]), *(list(row.values()) for row in table)]

    def _cells(self, row: dict[str, Any]) -> dict[str, str]:
        finished, failed = len(row["seeds"]), len(row["failed_seeds"])
        cells = {
            "variant": row["variant"] + (f" ({failed} failed)" if failed else ""),
            "score": _number(row["score"]),
            "95% interval": " to ".join(map(_number, row["interval"] or [None])),
        }
        if self.target is not None:
            steps, seconds = row["steps_to_target"], row["seconds_to_target"]
            cells[f"reached {self.target:g}"] = f"{row['reached']} of {finished}"
            cells["steps"] = "-" if steps is None else f"{steps:,.0f}"
            cells["seconds"] = _number(seconds, digits=3)
        worst = f" ({_number(row['worst_drop'], digits=3)})" if finished > 1 and row["worst_drop"] else ""
        return cells | {"largest drop": _number(row["largest_drop"], digits=3) + worst}

    @property
    def legend(self) -> str:
        """What the columns mean."""
        arrival = (
            "With no target there are no steps or seconds to it."
            if self.target is None
            else "Steps, seconds of training: until half of the seeds had reached the target; - if fewer did."
        )
        return (
            f"Score: interquartile mean over the seeds of the best checkpoint's return on fresh episodes. {arrival}"
            " Largest drop: of the training return from an earlier peak, with the worst seed's in brackets."
        )

    def __repr__(self) -> str:
        cells = self.cells()
        first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
        lines = ["  ".join([name.ljust(first), *map(str.rjust, rest, widths, strict=True)]) for name, *rest in cells]
        return "\n".join([self.title, "", *lines, "", textwrap.fill(self.legend, 100)])


def _number(value: float | None, digits: int = 4) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if abs(value) >= 10 ** (digits - 1) else f"{value:.{digits}g}"
