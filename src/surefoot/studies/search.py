"""Which trial runs next, and how far. Optuna proposes and prunes, in this process and in memory.

A trial climbs rungs, each twice as many steps as the one before, and only its score at each comes back here.
`trials.json` holds every point and score, and a study goes on by telling those to a new Optuna study.
"""

import dataclasses
import itertools
import json
import math
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np

from surefoot.config.files import plain
from surefoot.errors import RunError, require
from surefoot.runs.files import write_atomically
from surefoot.studies.space import Choices, Point, Space, values_at

RECORDS, RUNS = "trials.json", "trials"
RUNG_FACTOR = 2  # gentler than the usual 3: early returns say little, so harder pruning is mostly by luck
RANDOM_TRIALS = 10  # before TPE has enough to go by


@dataclass
class Record:
    """A trial: where it lies in the space, its settings there for people to read, and its score at each rung."""

    number: int
    point: Point
    settings: dict[str, Any]
    scores: list[float] = field(default_factory=list)
    state: Literal["running", "pruned", "failed", "finished"] = "running"
    reason: str | None = None  # why it failed


@dataclass(frozen=True)
class Budget:
    """No trial begins once either is spent."""

    trials: float = math.inf
    seconds: float = math.inf


def rung_steps(steps: int, rungs: int, first_update: int) -> list[int]:
    """The steps at which a trial is scored. A rung before the actor's `first_update` says nothing, and is left out."""
    early = [steps // RUNG_FACTOR**power for power in range(rungs - 1, 0, -1)]
    return [*(rung for rung in early if rung >= first_update), steps]


class Search:
    """An iterator over the trials that are due for their next rung. After a `report`, it may have more again."""

    def __init__(self, folder: Path, space: Space, first: Point, rungs: int, budget: Budget, seed: int) -> None:
        self._optuna = optuna = require("optuna", "tune")
        self._folder, self._space, self._first, self._rungs, self._seed = folder, space, first, rungs, seed
        self._distributions = {
            name: optuna.distributions.CategoricalDistribution(range(len(dimension.examples)))
            if isinstance(dimension, Choices)
            else optuna.distributions.FloatDistribution(0, 1)
            for name, dimension in space.items()
        }
        self._size, self._budget = math.prod(dimension.size for dimension in space.values()), budget
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        pruner = optuna.pruners.SuccessiveHalvingPruner(min_resource=1, reduction_factor=RUNG_FACTOR)
        self._study = optuna.create_study(direction="maximize", pruner=pruner)
        optuna.logging.set_verbosity(verbosity)

        self.records, earlier_seconds = self._read()
        self._started = time.monotonic() - earlier_seconds
        self._trials: dict[int, Any] = {}  # Optuna's, by the record's number
        self._due: list[Record] = []
        retry = all(record.state in ("failed", "running") for record in self.records)  # the user may have mended it
        for record in self.records:
            if retry:
                record.state, record.reason = "running", None
            self._enter(record)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    @property
    def best(self) -> Record | None:
        """The trial with the highest score on the last rung."""
        finished = [record for record in self.records if record.state == "finished"]
        return max(finished, key=lambda record: record.scores[-1], default=None)

    def has_work(self) -> bool:
        """Whether a trial is due. If all that were let through have failed, the best pruned one goes on after all."""
        if not self._due and self._may_begin():
            point = self._propose() if self.records else self._first
            self.records.append(Record(len(self.records) + 1, point, plain(values_at(self._space, point))))
            self._enter(self.records[-1])
            self._save()
        pruned = [record for record in self.records if record.state == "pruned"]
        if pruned and all(record.state in ("pruned", "failed") for record in self.records):
            revived = max(pruned, key=lambda record: (len(record.scores), record.scores[-1]))
            revived.state = "running"
            self._enter(revived)
        return bool(self._due)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Record:
        if not self.has_work():
            raise StopIteration
        return self._due.pop(0)

    def report(self, record: Record, score: float) -> None:
        """Take in a trial's score at its next rung, and settle whether it goes on."""
        record.scores.append(score)
        loses = self._loses(record, len(record.scores) - 1)
        record.state = "finished" if len(record.scores) == self._rungs else "pruned" if loses else "running"
        self._settle(record)
        self._save()

    def fail(self, record: Record, reason: str) -> None:
        record.state, record.reason = "failed", reason
        self._settle(record)
        self._save()

    def _may_begin(self) -> bool:
        begun = len(self.records)
        if sum(record.state == "failed" for record in self.records) >= RANDOM_TRIALS and not self.best:
            return False  # the fault is hardly in the settings
        return not begun or (begun < min(self._budget.trials, self._size) and self.seconds < self._budget.seconds)

    def _propose(self) -> Point:
        """A point not yet tried. Each has a sampler of its own, or a study that went on would repeat its first ones."""
        seed = int(np.random.SeedSequence([self._seed, len(self.records)]).generate_state(1)[0])
        self._study.sampler = self._optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=seed)
        asked = self._study.ask(self._distributions)
        self._study.tell(asked, state=self._optuna.trial.TrialState.FAIL)  # which hides it until it is entered
        if self._size == math.inf:
            return asked.params
        tried = [values_at(self._space, record.point) for record in self.records]
        axes = [itertools.islice(dimension.positions(), len(tried) + 1) for dimension in self._space.values()]
        grid = (dict(zip(self._space, positions, strict=True)) for positions in itertools.product(*axes))
        points = itertools.chain([asked.params], grid)
        return next(point for point in points if values_at(self._space, point) not in tried)

    def _enter(self, record: Record) -> None:
        """Tell Optuna all that is known of a trial."""
        self._study.enqueue_trial(record.point)
        self._trials[record.number] = self._study.ask(self._distributions)
        for rung in range(len(record.scores)):
            self._loses(record, rung)
        self._settle(record)

    def _loses(self, record: Record, rung: int) -> bool:
        """Give the pruner a score. It notes the score as a rival for later trials only when asked about it."""
        trial = self._trials[record.number]
        trial.report(record.scores[rung], RUNG_FACTOR**rung)
        return trial.should_prune()

    def _settle(self, record: Record) -> None:
        """A failed trial counts as pruned: the sampler overlooks failures, and would keep going where they were."""
        if record.state == "running":
            self._due.append(record)
        elif record.state == "finished":
            self._study.tell(self._trials[record.number], record.scores[-1])
        else:
            self._study.tell(self._trials[record.number], state=self._optuna.trial.TrialState.PRUNED)

    def _save(self) -> None:
        content = {"seconds": round(self.seconds, 3), "trials": [dataclasses.asdict(each) for each in self.records]}
        write_atomically(self._folder / RECORDS, json.dumps(content, indent=2).encode() + b"\n")

    def _read(self) -> tuple[list[Record], float]:
        path = self._folder / RECORDS
        if not path.exists() and not (self._folder / RUNS).exists():
            return [], 0.0
        try:
            content = json.loads(path.read_bytes())
            records = [Record(**entry) for entry in content["trials"]]
            for number, record in enumerate(records, 1):
                if (record.number, record.settings) != (number, plain(values_at(self._space, record.point))):
                    raise ValueError(f"trial {number} was changed")
            return records, float(content["seconds"])
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise RunError(f"{path} is missing or damaged ({error}). Restore it, or choose another out.") from error
