"""The curves of a trial, against steps and against a clock that counts only training; and their band over seeds."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from surefoot.runs.folder import Run
from surefoot.studies.statistics import Estimate, estimate
from surefoot.studies.trials import resumed_after

Axis = Literal["steps", "seconds"]

STRETCHES = 40
_BAND_POINTS = 160
_NEIGHBORS = 5


class Curve(NamedTuple):
    """Values, and the steps and the seconds of training at which each was taken."""

    steps: np.ndarray
    seconds: np.ndarray
    values: np.ndarray


@dataclass(frozen=True)
class Trial:
    """A finished trial. Its curves are `evaluation`, `training`, `clip_fraction` and `kl`."""

    seed: int
    run: Run
    curves: dict[str, Curve]

    @classmethod
    def read(cls, seed: int, run: Run) -> Self:
        rows = run.metrics
        steps = np.array([0, *(row["steps"] for row in rows)], float)
        seconds = np.append(0, training_seconds(rows, resumed_after(run.path)))

        def curve(name: str, weight: str | None = None, averaged: bool = True) -> Curve:
            points = [(row["steps"], row[name], row.get(weight or "", 1)) for row in rows if row.get(name) is not None]
            at, values, weights = np.array(points, float).reshape(-1, 3).T
            if averaged:
                at, values = _by_stretch(at, values, weights, steps[-1])
            return Curve(at, np.interp(at, steps, seconds), values)

        curves = {"evaluation": curve("eval_return", averaged=False), "training": curve("return", weight="episodes")}
        return cls(seed, run, curves | {name: curve(name) for name in ("clip_fraction", "kl")})

    def arrival(self, target: float | None, axis: Axis) -> float | None:
        """When an evaluation first averaged `target`; None if none did."""
        curve = self.curves["evaluation"]
        reached = np.flatnonzero(curve.values >= target) if target is not None else ()
        return float(getattr(curve, axis)[reached[0]]) if len(reached) else None


def training_seconds(rows: list[dict[str, Any]], resumed: list[int]) -> np.ndarray:
    """The seconds of collecting and updating up to each row: no start-up, evaluation or compiling.

    A process compiles in its first iteration, which therefore counts at most as long as the median of the next few;
    `resumed` are the iterations after which another process took over.
    """
    spent = np.array([row["collect_seconds"] + row["update_seconds"] for row in rows])
    cold = {0, *resumed} & set(range(len(rows)))
    warm = np.array([index for index in range(len(rows)) if index not in cold], int)
    for index in cold if len(warm) else ():
        nearest = warm[np.argsort(abs(warm - index), kind="stable")[:_NEIGHBORS]]
        spent[index] = min(spent[index], np.median(spent[nearest]))
    return np.cumsum(spent)


def _by_stretch(steps: np.ndarray, values: np.ndarray, weights: np.ndarray, end: float) -> list[np.ndarray]:
    """Means over equal stretches of the run, so that small rollouts do not look noisier than large ones."""
    stretch = np.ceil(steps * STRETCHES / end).astype(int)
    totals = np.bincount(stretch, weights)
    return [np.bincount(stretch, weights * column)[totals > 0] / totals[totals > 0] for column in (steps, values)]


def band(trials: list[Trial], name: str, axis: Axis) -> tuple[np.ndarray, Estimate] | None:
    """Points along `axis`, and the estimate over the seeds at each. A seed that has ended keeps its last value."""
    curves = [trial.curves[name] for trial in trials if len(trial.curves[name].values)]
    if not curves:
        return None
    positions = [getattr(curve, axis) for curve in curves]
    start, end = max(at[0] for at in positions), max(at[-1] for at in positions)
    grid = np.linspace(start, end, _BAND_POINTS if end > start else 1)
    columns = [np.interp(grid, at, curve.values) for at, curve in zip(positions, curves, strict=True)]
    return grid, estimate(np.stack(columns, axis=-1))
