"""`tune`: search for settings, hold the winner against the defaults on fresh seeds, and write it down."""

import contextlib
import functools
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from surefoot.config.files import to_yaml
from surefoot.config.layers import ConfigLike
from surefoot.config.settings import Config
from surefoot.envs.source import Source
from surefoot.errors import ConfigError, RunError, require
from surefoot.paths import user_path
from surefoot.runs.files import claim_output, write_atomically
from surefoot.runs.folder import Run, RunWriter
from surefoot.studies.compare import carry_out, check_jobs, recipe_among, require_portable, resumable, sources_of
from surefoot.studies.folder import claim, default_folder
from surefoot.studies.pool import Failure, jobs_at_once, run_tasks
from surefoot.studies.search import RUNS, Budget, Record, Search
from surefoot.studies.space import Point, SpaceLike, values_at
from surefoot.studies.trials import finish_trial
from surefoot.studies.tuning_plan import TuningPlan, make_tuning_plan
from surefoot.studies.variants import Choice
from surefoot.studies.verdict import WINNER_FILE, Tuning
from surefoot.training.view import View, choose_view, duration

DEFAULT_TRIALS = 40


class _Rung(NamedTuple):
    """A task: take a trial to `steps`. Where `folder` lacks the earlier rungs, they are trained again."""

    number: int
    point: Point
    steps: int
    folder: Path


def tune(
    env: Any = None,
    *,
    space: SpaceLike | None = None,
    hold: Iterable[str] = (),
    trials: int | None = None,
    minutes: float | None = None,
    rungs: int = 3,
    seeds: int | Iterable[int] = 5,
    jobs: int | None = None,
    preset: str | None = None,
    config: ConfigLike | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Tuning:
    """Search for the settings that score best after `steps`, and try the winner on fresh `seeds`.

    `space` maps settings to ranges such as "0.1..0.4" or to lists of choices, or is a YAML file that does; `hold` names
    settings to leave out of it. No trial begins once `trials` have, or after `minutes`. A trial is scored at `rungs`
    points, and may be pruned at all but the last. `preset`, `config` and the other keywords are as for `train`, and
    are where the search starts; but `out` is the study's folder. `seeds`, `jobs` and `ray` are as for `compare`.
    The same call continues a study that was interrupted, and a larger budget extends one.
    """
    require("optuna", "tune")
    check_jobs(jobs)
    budget = _budget(trials, minutes)
    keywords = settings if env is None else {"env": env, **settings}
    plan = make_tuning_plan(space, hold, rungs, seeds, preset, config, keywords)
    if jobs != 0:
        require_portable(plan.start, plan.space)
    out, ray, view = plan.given.get("out"), plan.given.get("ray"), choose_view(quiet)
    path = user_path(out) if out else default_folder(plan.start)
    with resumable(path, view), jobs_at_once(ray, jobs) as jobs, RunWriter(path) as held:
        claim(path, plan.start)
        mark = claim_output(held.path / WINNER_FILE, "tune", (".yaml",))
        search = Search(held.path, plan.space, plan.first_point, len(plan.rungs), budget, plan.seed)
        _announce(plan, search, path, view)
        _search(plan, search, held.path, int(min(jobs, budget.trials)), ray, view)
        if (best := search.best) is None:
            first = search.records[0].reason
            raise RunError(f"No trial finished. Fix the cause and run the same again. The first failed so: {first}")
        values = values_at(plan.space, best.point)
        found = plan.file_settings(values)
        view.say(f"Trial {best.number} wins, of {len(search.records)} in {duration(search.seconds)}: {_named(values)}")
        _write(held.path, found, [mark, f"Trial {best.number}, not yet tried on fresh seeds."])
        comparison = carry_out(plan.rerun(values), path / f"rerun-of-{best.number}", jobs, ray, view)
        tuning = Tuning(path, found, best, search.records, comparison, list(plan.rivals))
        _write(held.path, found, [mark, f"Trial {best.number}.", *tuning.sentences])
    if not quiet:
        print(tuning)
    return tuning


def _budget(trials: Any, minutes: Any) -> Budget:
    if trials is not None and (type(trials) is not int or trials < 1):
        raise ConfigError(f"trials cannot be {trials!r}. Give a whole number, from 1 up.")
    if (minutes := Config(minutes=minutes).minutes) is None:
        return Budget(trials or DEFAULT_TRIALS)
    return Budget(trials or math.inf, 60 * minutes)


def _announce(plan: TuningPlan, search: Search, path: Path, view: View) -> None:
    config = plan.start.variants[0].config
    view.say(f"Tuning {config.algorithm.upper()} on {Source(config.env).name}, seed {plan.seed}, in {path}")
    view.say(f"Trials are scored at {' → '.join(f'{steps:,}' for steps in plan.rungs)} steps. Searching:")
    for name, dimension in plan.space.items():
        view.say(f"  {name}: {dimension}")
    if search.records:
        view.say(f"Going on from {len(search.records)} trials. To start afresh, choose another out.")


def _climb(plan: TuningPlan, jobs: int, rung: _Rung) -> float | None:
    recipe = recipe_among(plan.trial(values_at(plan.space, rung.point)), jobs)
    finish_trial(recipe, plan.seed, rung.folder, rung.steps)
    return Run(rung.folder).score


def _search(plan: TuningPlan, search: Search, folder: Path, jobs: int, ray: str | None, view: View) -> None:
    def next_rung(record: Record) -> _Rung:
        return _Rung(record.number, record.point, plan.rungs[len(record.scores)], folder / RUNS / str(record.number))

    searched_wrappers = plan.space["wrappers"].examples if "wrappers" in plan.space else ()
    climb, sources = functools.partial(_climb, plan, jobs), sources_of(plan.start, searched_wrappers)
    while search.has_work():
        with contextlib.closing(run_tasks(climb, map(next_rung, search), jobs, sources, ray)) as results:
            for rung, result in results:
                record = search.records[rung.number - 1]
                if isinstance(result, Failure):
                    search.fail(record, result.reason)
                else:
                    search.report(record, result)
                if record.state != "running":
                    view.say(_outcome(plan, search, record))


def _outcome(plan: TuningPlan, search: Search, record: Record) -> str:
    heading = f"[{duration(search.seconds)}] Trial {record.number}, {_named(values_at(plan.space, record.point))}"
    if record.state == "failed":
        return f"{heading}: failed. {record.reason}"
    ending = f", pruned at {plan.rungs[len(record.scores) - 1]:,} steps" if record.state == "pruned" else ""
    return f"{heading}: {record.scores[-1]:.5g}{ending}{', the best yet' * (record is search.best)}"


def _named(values: dict[str, Any]) -> str:
    return Choice("", {}, values).name()


def _write(folder: Path, settings: dict[str, Any], comments: list[str]) -> None:
    write_atomically(folder / WINNER_FILE, ("".join(f"# {line}\n" for line in comments) + to_yaml(settings)).encode())
