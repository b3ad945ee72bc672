"""A run's progress as it goes to disk: logs, checkpoints and the summary."""

import dataclasses
import math
import time
from typing import Any

import numpy as np

import surefoot
from surefoot.config.relevance import effective_settings
from surefoot.config.settings import Config
from surefoot.envs.probe import Facts
from surefoot.policy.player import Policy
from surefoot.runs import checkpoints
from surefoot.runs.folder import RunWriter
from surefoot.training.collect import Episode
from surefoot.training.evaluator import Evaluation, Record
from surefoot.training.state import Metrics, State


class Journal:
    """Holds the last whole iteration, which can be saved at any moment."""

    def __init__(self, writer: RunWriter, config: Config, facts: Facts, state: State, started: float) -> None:
        self.writer, self.state, self.record = writer, state, Record()
        self._config, self._facts = config, facts
        self._settings = effective_settings(config, bool(facts.actions.bounded))
        self._started = started  # on the monotonic clock, as if the run had never been stopped
        self._log_sizes: dict[str, int] = {}
        self._saved: tuple[float, Any] = (time.monotonic(), None)
        self._best: Policy | None = None
        self._best_notes: dict[str, Any] = {}

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    @property
    def best(self) -> Policy:
        """The policy with the best evaluation, or if there has been none, the latest."""
        return self._best or self.state.policy

    def restore(self, latest: checkpoints.Checkpoint) -> None:
        """Go back to a checkpoint."""
        self.state, self.record = latest.fill(self.state), Record(**latest.notes["record"])
        self._started -= latest.notes["seconds"]
        self._log_sizes = latest.notes["log_sizes"]
        if self._config.eval_every != 0 and (self.writer.path / checkpoints.BEST).exists():
            best = checkpoints.read(self.writer.path / checkpoints.BEST)
            self._best, self._best_notes = best.policy(), best.notes

    def begin(self) -> None:
        """Start writing, once everything that could refuse the run has had its say."""
        self.writer.begin(self._settings, self._log_sizes)
        self._log_sizes = dict(self.writer.log_sizes)

    def commit(self, state: State, record: Record, row: Metrics, episodes: list[Episode]) -> None:
        """Log an iteration, and make it the one that is saved."""
        self.writer.log(row, (episode[:4] for episode in episodes))
        self.state, self.record, self._log_sizes = state, record, dict(self.writer.log_sizes)

    def offer(self, state: State, evaluation: Evaluation) -> None:
        """Keep this policy as the best if it has confirmed the target, or has the highest evaluation mean yet."""
        mean = float(evaluation.returns.mean())
        if evaluation.confirmed or mean >= self._best_notes.get("eval_return", -math.inf):
            notes = {"steps": state.steps, "eval_return": mean, "eval_episodes": len(evaluation.returns)}
            self._write(checkpoints.BEST, {"policy": state.policy}, notes)
            self._best, self._best_notes = state.policy, notes

    def save(self, ahead: float | None = None) -> None:
        """Write the latest checkpoint; with `ahead`, only if one will be due within that many seconds."""
        when, what = self._saved
        if what is self.state or (
            ahead is not None and time.monotonic() + ahead < when + self._config.checkpoint_seconds
        ):
            return
        self.writer.sync_logs()
        notes = {"seconds": self.seconds, "record": dataclasses.asdict(self.record), "log_sizes": self._log_sizes}
        self._write(checkpoints.LATEST, self.state, notes)
        self._saved = time.monotonic(), self.state

    def finish(self, returns: np.ndarray, stopped_by: str, threshold: float | None) -> dict[str, Any]:
        """Write the summary, given the returns of the best policy on fresh episodes."""
        if self._config.eval_every == 0:
            self._write(checkpoints.BEST, {"policy": self.state.policy}, {"steps": self.state.steps})
        score = float(returns.mean()) if len(returns) else None
        reached = stopped_by == "target" if score is None else threshold is not None and score >= threshold
        summary = {
            "format": checkpoints.FORMAT,
            "version": surefoot.__version__,
            "steps": self.state.steps,
            "iterations": self.state.iterations,
            "seconds": round(self.seconds, 3),
            "stopped_by": stopped_by,
            "score": score,
            "score_std": float(returns.std()) if len(returns) else None,
            "score_episodes": len(returns),
            "threshold": threshold,
            "solved": reached,
            "best_steps": self._best_notes.get("steps", self.state.steps),
        }
        self.writer.finish(summary)
        return summary

    def _write(self, name: str, tree: Any, notes: dict[str, Any]) -> None:
        checkpoints.write(self.writer.path / name, tree, self._settings, self._facts, notes)
