"""What a report knows of a run, whether it is running, was killed or has finished."""

import contextlib
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from surefoot.errors import ConfigError, RunError
from surefoot.insight.changes import Change, changed_settings
from surefoot.insight.charts import label
from surefoot.runs.doctor import Finding, examine
from surefoot.runs.folder import CONFIG, METRICS, SUMMARY, Run, has_begun, settings_to_show
from surefoot.runs.vitals import Vitals

AVERAGED_EPISODES = 32
_DEEPEST_RUN = 3  # levels below a folder that is searched
_PHASES = {"collecting": "collect_seconds", "updating": "update_seconds", "evaluating": "eval_seconds"}


class Curve(NamedTuple):
    """A metric over equal numbers of iterations: where they lie, its mean, and its least and greatest value."""

    steps: np.ndarray
    seconds: np.ndarray
    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray


@dataclass(frozen=True)
class History:
    run: Run
    name: str
    settings: dict[str, Any]
    changes: dict[str, Change]
    summary: dict[str, Any]  # an unfinished run has only `steps` and `seconds`
    curves: dict[str, Curve]
    phases: dict[str, float]  # seconds
    idle_seconds: float  # since the last row of metrics
    findings: list[Finding]
    imitation: dict[str, Any]  # empty unless the run began as a clone

    @classmethod
    def read(cls, run: Run, name: str, points: int) -> Self:
        """Read a run, keeping at most `points` points of each metric."""
        ending = run.summary if (run.path / SUMMARY).exists() else {}
        settings, rows = settings_to_show(run.path), run.metrics
        columns = _columns(run, rows)
        try:
            reached = {name: np.nanmax(columns[name], initial=0) for name in ("steps", "seconds")}
            summary = reached | ending
            summary |= {
                name: float(summary[name])
                for name in (*reached, "score", "score_std", "threshold")
                if summary.get(name) is not None
            }
        except (TypeError, ValueError) as error:
            raise RunError(f"{run.path / SUMMARY} is damaged ({error}). Restore it from a copy.") from error
        curves = {name: _curve(columns, name, points) for name, values in columns.items() if np.isfinite(values).any()}
        idle = max(time.time() - (run.path / METRICS).stat().st_mtime, 0)
        changes, phases = changed_settings(run.path, settings), _phases(columns, summary["seconds"])
        imitation = ending["imitation"] if isinstance(ending.get("imitation"), dict) else run.imitation
        findings = examine(Vitals.of(run, settings, rows))
        return cls(run, label(name, 60), settings, changes, summary, curves, phases, idle, findings, imitation)

    @property
    def is_clone(self) -> bool:
        """Whether the policy was cloned and has not been trained since, which leaves nothing to chart."""
        return bool(self.imitation) and not self.summary["steps"]

    @property
    def outcome(self) -> str:
        if "stopped_by" not in self.summary:
            return "unfinished"
        judged = self.summary.get("solved") or None not in (self.summary.get("score"), self.summary.get("threshold"))
        return ("solved" if self.summary.get("solved") else "not solved") if judged else "finished"

    @property
    def level(self) -> float:
        """How good the run is, to rank it: its score, or else its latest evaluation or training return."""
        latest = (float(self.curves[name].mean[-1]) for name in ("eval_return", "return") if name in self.curves)
        return next(latest, -np.inf) if self.summary.get("score") is None else self.summary["score"]


def find_runs(places: Sequence[str | os.PathLike[str]]) -> list[Run]:
    """Each run once. A folder that is not a run, such as a study's, stands for the runs in it."""
    found: dict[Path, Run] = {}
    for place in places:
        if not isinstance(place, str | os.PathLike):
            raise ConfigError(f"{place!r:.80} is not a run. Give a run folder, or what `train` returned.")
        run = place if isinstance(place, Run) else Run(Path(place))
        try:
            if run.path.is_file():  # as a shell's `runs/*` brings along
                continue
            inside = [run] if has_begun(run.path) else _runs_under(run.path)
        except OSError as error:
            raise RunError(f"Cannot read {place}: {error.strerror}. Check the path and its permissions.") from error
        if not inside:
            problem = f"holds no run with a {CONFIG} and a {METRICS}" if run.path.is_dir() else "does not exist"
            raise RunError(f"{run.path} {problem}. Give the run folder that `surefoot train` printed.")
        for each in inside:
            found.setdefault(each.path.resolve(), each)
    if not found:
        raise ConfigError("There is no run to report on. Give one or more run folders.")
    return list(found.values())


def _runs_under(folder: Path) -> list[Run]:
    logs = (log for depth in range(1, _DEEPEST_RUN + 1) for log in folder.glob("*/" * depth + METRICS))
    return [Run(log.parent) for log in sorted(logs) if has_begun(log.parent)]


def read_histories(runs: Sequence[Run]) -> list[History]:
    """The runs, each named by the part of its path that tells it from the others."""
    paths = [Path(os.path.normpath(run.path.absolute())) for run in runs]
    with contextlib.suppress(ValueError):  # they are on different drives
        common = os.path.commonpath([path.parent for path in paths])
        paths = [path.relative_to(common) for path in paths]
    points = int(np.clip(1200 // len(runs), 50, 400))
    return [History.read(run, path.as_posix(), points) for run, path in zip(runs, paths, strict=True)]


def _columns(run: Run, rows: list[dict[str, Any]]) -> dict[str, np.ndarray]:
    """Each metric in every row, with NaN where it is missing."""
    try:
        names = {"steps", "seconds", "episodes", *_PHASES.values()}.union(*rows)
        return {name: np.array([row.get(name) for row in rows], float).reshape(len(rows)) for name in sorted(names)}
    except (AttributeError, TypeError, ValueError) as error:
        raise RunError(f"{run.path / METRICS} is damaged ({error}). Restore it from a copy.") from error


def _curve(columns: dict[str, np.ndarray], name: str, points: int) -> Curve:
    known = np.isfinite(columns[name])
    steps, seconds, episodes, raw = (columns[key][known] for key in ("steps", "seconds", "episodes", name))
    of_episodes = name in ("return", "length") or name.startswith("info/")
    line = _moving_average(raw, np.fmax(episodes, 1)) if of_episodes else raw
    starts = np.unique(np.arange(points) * len(raw) // points)
    sizes = np.diff(starts, append=len(raw))
    steps, seconds, line = (np.add.reduceat(values, starts) / sizes for values in (steps, seconds, line))
    return Curve(steps, seconds, line, np.minimum.reduceat(raw, starts), np.maximum.reduceat(raw, starts))


def _moving_average(means: np.ndarray, episodes: np.ndarray) -> np.ndarray:
    """At each iteration, the mean over the latest episodes. Those of one iteration count as equal."""
    counts, totals = np.append(0, episodes.cumsum()), np.append(0, (means * episodes).cumsum())
    before = np.maximum(counts[1:] - AVERAGED_EPISODES, 0)
    return (totals[1:] - np.interp(before, counts, totals)) / (counts[1:] - before)


def _phases(columns: dict[str, np.ndarray], seconds: float) -> dict[str, float]:
    """The first iteration compiles, so it counts as start-up."""
    phases = {"starting": float(np.nansum(columns["seconds"][:1]))}
    phases |= {phase: float(np.nansum(columns[name][1:])) for phase, name in _PHASES.items()}
    return phases | {"the rest": max(seconds - sum(phases.values()), 0.0)}
