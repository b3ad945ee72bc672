"""The curves of a trial, against steps and against a clock that counts only training; and their band over seeds."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from surefoot.runs.folder import Run
from surefoot.studies.statistics import Estimate, estimate
from surefoot.studies.trials import resumed_after

Axis = Literal["steps", "seconds"]

STRETCHES = 40
LEAST_EPISODES = 10  # behind a point of the training return, so that one bad episode is not a drop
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
        iterations = [row for row in rows if row["iteration"]]  # a starting policy has a row before them
        steps = np.array([0, *(row["steps"] for row in iterations)], float)
        seconds = np.append(0, training_seconds(iterations, resumed_after(run.path)))

        def column(name: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            points = [(row["steps"], row[name], row["episodes"]) for row in rows if row.get(name) is not None]
            at, values, episodes = np.array(points, float).reshape(-1, 3).T
            return at, values, episodes

        points = {"evaluation": column("eval_return")[:2], "training": by_stretch(*column("return"), LEAST_EPISODES)}
        for name in ("clip_fraction", "kl"):
            at, values, _ = column(name)
            points[name] = by_stretch(at, values, np.ones(len(at)), 1)
        curves = {name: Curve(at, np.interp(at, steps, seconds), values) for name, (at, values) in points.items()}
        return cls(seed, run, curves)

    def arrival(self, target: float | None, axis: Axis) -> float | None:
        """When an evaluation first averaged `target`; None if none did."""
        curve = self.curves["evaluation"]
        reached = np.flatnonzero(curve.values >= (np.inf if target is None else target))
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


def by_stretch(steps: np.ndarray, values: np.ndarray, weights: np.ndarray, least: int) -> tuple[np.ndarray, np.ndarray]:
    """Weighted means of steps and values over equal stretches of a run, so that small rollouts do not look noisier.

    A stretch that weighs less than `least` joins the next, and a light last one joins the one before.
    """
    stretch = np.ceil(steps * STRETCHES / steps.max(initial=1))
    groups, group, gathered = np.zeros(len(steps), int), 0, 0.0
    for index, weight in enumerate(weights):
        if gathered >= least and stretch[index] > stretch[index - 1]:
            group, gathered = group + 1, 0.0
        groups[index], gathered = group, gathered + weight
    if group and gathered < least:
        groups = np.minimum(groups, group - 1)
    totals = np.bincount(groups, weights)
    return np.bincount(groups, weights * steps) / totals, np.bincount(groups, weights * values) / totals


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
