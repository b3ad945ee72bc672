"""Which runs share a color, so that a chart of any number of them can be read."""

import json
from typing import NamedTuple

import numpy as np

from surefoot.config.files import plain
from surefoot.insight import charts
from surefoot.insight.history import History

COLORS = 7
_MEDIAN_POINTS = 80
FAINT = "#c4c4c4"
MEDIANS = "Bold lines are medians over seeds."


class Series(NamedTuple):
    name: str
    color: str
    runs: list[History]

    @property
    def has_median(self) -> bool:
        return len(self.runs) > 1 and self.color != FAINT


def color_runs(histories: list[History]) -> list[Series]:
    """A color for each run while colors last; then for each set of seeds; then for the best sets, and gray after."""
    sets = [[history] for history in histories] if len(histories) <= COLORS else sets_of_seeds(histories)
    others: list[History] = []
    if len(sets) > COLORS:
        sets.sort(key=lambda runs: -np.median([history.level for history in runs]))
        sets, others = sets[: COLORS - 1], [history for runs in sets[COLORS - 1 :] for history in runs]
    series = [Series(name_of(runs), charts.pen(position)["color"], runs) for position, runs in enumerate(sets)]
    return [*series, Series(f"{len(others)} runs that rank lower", FAINT, others)] if others else series


def median_line(lines: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    """The median of some lines, wherever at least half of them have a value."""
    grid = np.linspace(min(x[0] for x, _ in lines), max(x[-1] for x, _ in lines), _MEDIAN_POINTS)
    values = np.array([np.interp(grid, x, y, left=np.nan, right=np.nan) for x, y in lines])
    covered = np.isfinite(values).mean(axis=0) >= 0.5
    return grid[covered], np.nanmedian(values[:, covered], axis=0)


def sets_of_seeds(histories: list[History]) -> list[list[History]]:
    """Runs that differ in nothing but the seed, together."""
    sets: dict[str, list[History]] = {}
    for history in histories:
        sets.setdefault(json.dumps(plain(history.settings) | {"seed": None}, sort_keys=True), []).append(history)
    return list(sets.values())


def name_of(runs: list[History]) -> str:
    more = len(runs) - 1
    return f"{runs[0].name} and {more} more seed{'s' * (more > 1)}" if more else runs[0].name
