"""A run's logs as the doctor reads them: metrics as columns, and returns in stretches that can be compared."""

import math
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from surefoot.config.settings import Config
from surefoot.errors import ConfigError, RunError
from surefoot.runs.folder import EPISODES, SUMMARY, Run, has_begun, settings_to_show

_STRETCHES = 12
_LEAST_EPISODES = 20  # in a stretch
_STANDARD_ERRORS = 3  # between two means that clearly differ
_OPENING_ITERATIONS = 20
_NEAR_SHARE, _NEAR_DEVIATIONS = 0.2, 3  # near the goal: within this share of the way, and this spread of returns
_SAME_RETURN = 0.9  # as a share of the episodes
_STILL_RISING = 0.05  # as a share of all that has been gained


class Stretch(NamedTuple):
    """Consecutive episodes of training."""

    steps: int  # when the last of them ended
    mean: float
    deviation: float
    episodes: int

    @classmethod
    def of(cls, episodes: np.ndarray) -> Self:
        """From rows of steps and return."""
        returns = episodes[:, 1]
        return cls(int(episodes[-1, 0]), float(returns.mean()), float(returns.std()), len(returns))

    def beats(self, other: "Stretch") -> bool:
        """Whether the mean is higher by more than chance explains."""
        error = math.sqrt(self.deviation**2 / self.episodes + other.deviation**2 / other.episodes)
        return self.mean - other.mean > _STANDARD_ERRORS * error and not math.isclose(self.mean, other.mean)


@dataclass(frozen=True)
class Vitals:
    """What a run folder says of its run, whether that is going on, killed or finished."""

    path: Path
    config: Config
    rows: list[dict[str, Any]]  # of the iterations in which the policy was free to move
    episodes: np.ndarray  # rows of steps and return
    summary: dict[str, Any]  # empty unless the run has finished

    @classmethod
    def read(cls, folder: str | os.PathLike[str]) -> Self:
        run = Run(Path(folder))
        if not os.path.isdir(run.path) or not has_begun(run.path):  # noqa: PTH112, which raises for a long name
            raise RunError(
                f"{run.path} has no config.yaml and metrics.jsonl. Give the run folder that `surefoot train` printed."
            )
        try:
            settings = settings_to_show(run.path)
        except ConfigError as error:
            raise RunError(f"{error}\nRestore that file from a copy.") from error
        return cls.of(run, settings, run.metrics)

    @classmethod
    def of(cls, run: Run, settings: dict[str, Any], metrics: list[dict[str, Any]]) -> Self:
        """For a caller that has already read the run's settings and metrics."""
        config = Config(**settings)
        try:
            rows = [row for row in metrics if row["steps"] > config.critic_warmup]
            columns = run.episode_columns if (run.path / EPISODES).exists() else {}
            table = np.stack([columns["steps"], columns["return"]], axis=1) if columns else np.empty((0, 2))
            summary = run.summary if (run.path / SUMMARY).exists() else {}
        except (KeyError, TypeError, ValueError) as error:
            raise RunError(f"The logs in {run.path} are damaged ({error!r}). Restore them from a copy.") from error
        return cls(run.path, config, rows, table[np.isfinite(table).all(axis=1)], summary)

    def column(self, name: str, start: float = 0.0, end: float = 1.0) -> np.ndarray:
        """A metric between two shares of the iterations, without those that lack it."""
        rows = self.rows[int(start * len(self.rows)) : math.ceil(end * len(self.rows))]
        values = np.array([value for row in rows if isinstance(value := row.get(name), int | float)], float)
        return values[np.isfinite(values)]

    def median(self, name: str, start: float = 0.0, end: float = 1.0) -> float:
        """The median of `column`. With no values it is NaN, which passes no threshold."""
        values = self.column(name, start, end)
        return float(np.median(values)) if len(values) else math.nan

    def opening(self, name: str) -> float:
        """The median of a metric over the first iterations, however long the run is."""
        return self.median(name, end=_OPENING_ITERATIONS / max(len(self.rows), 1))

    def quarters(self, name: str) -> np.ndarray:
        """The median of a metric in each quarter of the iterations."""
        return np.array([self.median(name, n / 4, (n + 1) / 4) for n in range(4)])

    def accepted(self, settings: dict[str, Any]) -> dict[str, Any]:
        """Those of `settings` that change something. config.yaml lists exactly the settings that have an effect."""
        own = self.config.given()
        return {name: value for name, value in settings.items() if name in own and own[name] != value}

    @property
    def steps(self) -> int:
        return int(self.rows[-1]["steps"])

    @cached_property
    def stretches(self) -> list[Stretch]:
        """The episodes in equal spans of steps. A span with too few episodes joins the next, or else the last."""
        if len(self.episodes) < _LEAST_EPISODES:
            return []
        steps, cuts = self.episodes[:, 0], [0]
        for cut in np.searchsorted(steps, np.linspace(0, steps[-1], _STRETCHES + 1)[1:-1], side="right"):
            if min(cut - cuts[-1], len(steps) - cut) >= _LEAST_EPISODES:
                cuts.append(cut)
        return [Stretch.of(part) for part in np.split(self.episodes, cuts[1:])]

    @cached_property
    def start(self) -> Stretch:
        """Where a run with `stretches` began: its first episodes, unless those were lucky ones that ended early."""
        earliest = Stretch.of(self.episodes[: max(_LEAST_EPISODES, self.config.num_envs)])
        return min(earliest, self.stretches[0], key=lambda stretch: stretch.mean)

    @property
    def goal(self) -> float | None:
        """The score that counts as solved, if the folder names one."""
        goal = self.summary.get("threshold", self.config.target)
        return goal if isinstance(goal, int | float) else None

    @cached_property
    def succeeded(self) -> bool:
        """Whether the best policy has reached the goal."""
        if self.summary:
            return bool(self.summary.get("solved")) or self.summary.get("stopped_by") == "target"
        return self.goal is not None and bool((self.column("eval_return") >= self.goal).any())

    @cached_property
    def rise(self) -> tuple[Stretch, Stretch] | None:
        """An earlier stretch and the last one, if the return is still rising at the end."""
        if len(self.stretches) < 2:
            return None
        *before, last = self.stretches
        earlier = max(before[: len(before) - len(before) // 4], key=lambda stretch: stretch.mean)
        return (earlier, last) if self._gains(earlier, last) else None

    @cached_property
    def behind(self) -> bool:
        """Whether the return is far from the goal, or with no goal, no better than at the start."""
        if not self.stretches:
            return False
        start, last = self.start, self.stretches[-1]
        if self.goal is None:
            return len(self.stretches) > 1 and not last.beats(start)
        near = min(_NEAR_SHARE * abs(self.goal - start.mean), _NEAR_DEVIATIONS * last.deviation)
        return self.goal - last.mean > near

    @cached_property
    def slow_rise(self) -> tuple[Stretch, Stretch] | None:
        """The last two thirds of the run, if the return is behind, and rises from one to the other."""
        if not self.behind:
            return None
        steps = self.episodes[:, 0]
        _, *thirds = np.split(self.episodes, np.searchsorted(steps, [steps[-1] / 3, steps[-1] * 2 / 3]))
        if min(map(len, thirds)) < _LEAST_EPISODES:
            return None
        earlier, last = map(Stretch.of, thirds)
        return (earlier, last) if self._gains(earlier, last) else None

    @property
    def stuck(self) -> bool:
        """Whether the return is behind, and is not rising, not even slowly."""
        return self.behind and not (self.rise or self.slow_rise)

    @property
    def creeps(self) -> bool:
        """Whether all that the run has gained is less than the deviation between its episodes."""
        return len(self.stretches) > 1 and self.stretches[-1].mean - self.start.mean < self.stretches[-1].deviation

    @property
    def repeats_itself(self) -> bool:
        """Whether a run with `stretches` has improved, and now nearly all its episodes have the very same return."""
        returns = self.episodes[-self.stretches[-1].episodes :, 1]
        return bool((returns == np.median(returns)).mean() > _SAME_RETURN) and self.stretches[-1].beats(self.start)

    def _gains(self, earlier: Stretch, later: Stretch) -> bool:
        return later.beats(earlier) and later.mean - earlier.mean > _STILL_RISING * (later.mean - self.start.mean)
