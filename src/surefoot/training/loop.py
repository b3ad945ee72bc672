"""The training loop: collect, learn, evaluate, record."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from surefoot.config.settings import Config
from surefoot.training.budget import share_spent
from surefoot.training.evaluator import Evaluator, Record
from surefoot.training.interrupts import Interrupts
from surefoot.training.journal import Journal
from surefoot.training.roster import Episode
from surefoot.training.state import Metrics, State
from surefoot.training.trainer import Trainer
from surefoot.training.view import View


@dataclass
class Iteration:
    """What a callback gets after each iteration. `metrics` is the row of metrics.jsonl."""

    metrics: Metrics
    _trainer: Trainer
    stopped: bool = False

    def stop(self) -> None:
        """End the run here. It is evaluated, scored and saved as usual."""
        self.stopped = True

    def call(self, method: str, *args: Any, **kwargs: Any) -> list[Any]:
        """Call a method of every training copy, wherever it runs, and return the results."""
        return self._trainer.call(method, *args, **kwargs)


Callback = Callable[[Iteration], object]


@dataclass
class Loop:
    """The parts of a run, and the order in which they work."""

    config: Config
    trainer: Trainer
    evaluator: Evaluator
    journal: Journal
    view: View
    interrupts: Interrupts
    callback: Callback | None

    def run(self) -> str:
        """Train until something stops the run, and say what did."""
        config, journal = self.config, self.journal
        if (former_best := journal.best_to_judge_again) is not None:
            self._evaluate(former_best, journal.record, {})
        stopped_by = reason_to_stop(config, journal)
        while stopped_by is None:
            started = time.monotonic()
            state, metrics, episodes, collecting = self.trainer.iterate(journal.state)
            steps, learned = state.steps, time.monotonic()

            record = journal.record.with_episodes([e.total for e in episodes], [e.length for e in episodes])
            row = {"iteration": state.iterations, "steps": steps, **_episode_metrics(episodes), **metrics}
            if (config.eval_every != 0 and self._is_spent(state)) or self.evaluator.is_due(record, steps):
                record, row = self._evaluate(state, record, row)
            row |= {"collect_seconds": collecting, "update_seconds": learned - started - collecting}
            row |= {"eval_seconds": time.monotonic() - learned, "seconds": journal.seconds}
            with self.interrupts.held():
                journal.commit(state, record, row, episodes)
                journal.save(ahead=learned - started)
            self.view.show(row, record.recent)
            iteration = Iteration(row, self.trainer)
            if self.callback:
                self.callback(iteration)
            stopped_by = reason_to_stop(config, journal) or ("callback" if iteration.stopped else None)
        if config.eval_every != 0 and journal.record.last_steps != journal.state.steps:
            journal.record, _ = self._evaluate(journal.state, journal.record, {})
        return stopped_by

    def _is_spent(self, state: State) -> bool:
        return share_spent(self.config, state.steps, state.iterations, self.journal.seconds) == 1

    def _evaluate(self, state: State, record: Record, row: Metrics) -> tuple[Record, Metrics]:
        journal, evaluator = self.journal, self.evaluator
        record, evaluation = evaluator.evaluate(record, state.policy, state.steps)
        with self.interrupts.held():
            journal.offer(state, evaluation)
        if self._is_spent(state) and journal.best is not state.policy:  # asked anew, as minutes may end during a look
            won = evaluator.rematch(record, state.policy, evaluation, journal.best, journal.best_merit, state.steps)
            if won is not None:
                with self.interrupts.held():
                    journal.keep(state, won)
        if self.config.eval_num_envs == 0:
            self.trainer.abandon(np.flatnonzero(evaluator.touched))
        return record, row | {"eval_return": float(evaluation.returns.mean()), "eval_episodes": len(evaluation.returns)}


def reason_to_stop(config: Config, journal: Journal) -> str | None:
    """`target`, `budget`, or None to go on."""
    confirmed = journal.record.confirmed
    if config.target is not None and confirmed is not None and confirmed >= config.target:
        return "target"
    spent = share_spent(config, journal.state.steps, journal.state.iterations, journal.seconds)
    return "budget" if spent == 1 else None


def _episode_metrics(episodes: list[Episode]) -> Metrics:
    """Means over the episodes that ended in this iteration: raw return, length, and each number in their `info`."""
    if not episodes:
        return {"episodes": 0}
    columns: dict[str, list[float]] = {"return": [e.total for e in episodes], "length": [e.length for e in episodes]}
    for episode in episodes:
        for name, value in episode.info.items():
            columns.setdefault(f"info/{name}", []).append(value)
    return {"episodes": len(episodes)} | {name: sum(values) / len(values) for name, values in columns.items()}
