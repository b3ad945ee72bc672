"""A run's progress as it goes to disk: logs, checkpoints and the summary."""

import dataclasses
import math
import time
from typing import Any

import numpy as np

import surefoot
from surefoot.config.files import plain
from surefoot.config.relevance import effective_settings
from surefoot.config.settings import Config
from surefoot.envs.probe import Facts
from surefoot.policy.player import Policy
from surefoot.runs import checkpoints
from surefoot.runs.events import Events
from surefoot.runs.folder import RunWriter
from surefoot.runs.trust import ENVIRONMENT
from surefoot.training.evaluator import Evaluation, Record
from surefoot.training.roster import Episode
from surefoot.training.state import Metrics, State

_JUDGED_BY = (*ENVIRONMENT, "eval_env", "eval_max_steps")  # an evaluation means nothing once one of these changes


class Journal:
    """Holds the last whole iteration, which can be saved at any moment."""

    def __init__(self, writer: RunWriter, config: Config, facts: Facts, state: State, started: float) -> None:
        self.writer, self.state, self.record = writer, state, Record()
        self._config, self._facts = config, facts
        self.settings = Config(**effective_settings(config, bool(facts.actions.bounded))).given()
        self._started = started  # on the monotonic clock, as if the run had never been stopped
        self._log_sizes: dict[str, int] = {}
        self._events = Events(writer) if config.tensorboard else None
        self._saved_at = time.monotonic()
        self._saved: tuple[State, Record] | None = None
        self.best_to_judge_again: State | None = None
        self._best: Policy | None = None
        self._best_notes: dict[str, Any] = {}

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    @property
    def best(self) -> Policy:
        """The policy with the best evaluation, or if there has been none, the latest."""
        return self._best or self.state.policy

    @property
    def best_merit(self) -> float:
        """What made `best` the best."""
        return float(self._best_notes.get("merit", -math.inf))

    @property
    def saved_steps(self) -> int | None:
        """The steps in the latest checkpoint, if there is one."""
        return self._saved[0].steps if self._saved else None

    def restore(self, latest: checkpoints.Checkpoint | None) -> None:
        """Go back to the latest checkpoint, if there is one, and take up the best."""
        if latest is not None:
            self.state, self.record = latest.fill(self.state), Record(**latest.notes["record"])
            self._started -= latest.notes["seconds"]
            self._log_sizes, self._saved = latest.notes["log_sizes"], (self.state, self.record)
            if "schedule_steps" in self.settings and "schedule_steps" not in latest.settings:
                self.state = self.state._replace(progress=self.state.steps / self._config.schedule_steps)
            if self._judged_otherwise(latest):
                self.record = dataclasses.replace(self.record, confirmed=None)
        if self._config.eval_every != 0 and (self.writer.path / checkpoints.BEST).exists():
            best = checkpoints.read(self.writer.path / checkpoints.BEST)
            self._best, self._best_notes = best.policy(), best.notes
            if self._judged_otherwise(best) or "merit" not in best.notes:
                self._best_notes = {"steps": best.notes["steps"]}
                self.best_to_judge_again = self.state._replace(policy=self._best, steps=best.notes["steps"])

    def _judged_otherwise(self, checkpoint: checkpoints.Checkpoint) -> bool:
        now = plain(self.settings)
        return any(now.get(name) != checkpoint.settings.get(name) for name in _JUDGED_BY)

    def begin(self) -> None:
        """Start writing, once everything that could refuse the run has had its say."""
        self.writer.begin(self.settings, self._log_sizes)
        self._log_sizes = dict(self.writer.log_sizes)
        if self._events:
            self._events.begin(self.seconds)

    def commit(self, state: State, record: Record, row: Metrics, episodes: list[Episode]) -> None:
        """Log an iteration, and make it the one that is saved."""
        self.writer.log(row, (episode[:4] for episode in episodes))
        self.state, self.record, self._log_sizes = state, record, dict(self.writer.log_sizes)
        if self._events:
            self._events.log(row)

    def offer(self, state: State, evaluation: Evaluation) -> None:
        """Keep this policy as the best if it has confirmed the target, or has the highest merit yet."""
        if evaluation.confirmed or evaluation.merit >= self.best_merit:
            self.keep(state, evaluation.merit)

    def keep(self, state: State, merit: float) -> None:
        """Make this policy the best."""
        notes = {"steps": state.steps, "merit": merit}
        self._write(checkpoints.BEST, {"policy": state.policy}, notes)
        self._best, self._best_notes = state.policy, notes

    def save(self, ahead: float | None = None) -> None:
        """Write the latest checkpoint; with `ahead`, only if one will be due within that many seconds."""
        if self._saved and self._saved[0] is self.state and self._saved[1] is self.record:
            return
        if ahead is not None and time.monotonic() + ahead < self._saved_at + self._config.checkpoint_seconds:
            return
        self.writer.sync_logs()
        notes = {"seconds": self.seconds, "record": dataclasses.asdict(self.record), "log_sizes": self._log_sizes}
        self._write(checkpoints.LATEST, self.state, notes)
        self._saved_at, self._saved = time.monotonic(), (self.state, self.record)
        if self._config.eval_every == 0:  # the latest is then the best, and an older one must not hide it
            self.writer.remove(checkpoints.BEST)

    def finish(self, returns: np.ndarray, stopped_by: str, threshold: float | None, device: str) -> dict[str, Any]:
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
            "device": device,
        }
        self.writer.finish(summary)
        return summary

    def _write(self, name: str, tree: Any, notes: dict[str, Any]) -> None:
        checkpoints.write(self.writer.path / name, tree, self.settings, self._facts, notes)
