"""`compare`: plan the trials, run those that are not finished, and sum them all up."""

import contextlib
import functools
import itertools
import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle

from surefoot.config.layers import ConfigLike, gather
from surefoot.envs.source import Source
from surefoot.envs.workers import can_travel
from surefoot.errors import ConfigError, RunError
from surefoot.paths import user_path
from surefoot.runs.files import write_atomically
from surefoot.runs.folder import Run, RunWriter
from surefoot.studies.curves import Trial
from surefoot.studies.folder import RESULTS, claim, default_folder, trial_folder
from surefoot.studies.plan import Plan, make_plan, with_settings
from surefoot.studies.pool import Failure, jobs_at_once, run_tasks
from surefoot.studies.results import Comparison
from surefoot.studies.trials import Recipe, finish_trial, is_finished
from surefoot.studies.variants import Variant, choices_of
from surefoot.training.view import View, choose_view


class _Task(NamedTuple):
    variant: int
    seed: int
    folder: Path


def compare(
    env: Any = None,
    *,
    algorithms: Iterable[str] | None = None,
    presets: Iterable[str] | None = None,
    vary: Mapping[str, Iterable[Any]] | None = None,
    variants: Mapping[str, Mapping[str, Any]] | None = None,
    seeds: int | Iterable[int] = 5,
    jobs: int | None = None,
    preset: str | None = None,
    config: ConfigLike | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Comparison:
    """Train every combination of `algorithms`, `presets` and the values in `vary`, on the same seeds and budget.

    `variants` names sets of settings to compare, where those differ in more than one; `preset` may be among them.
    `seeds` is how many, or which. `jobs` processes run trials, by default one a core; 0 runs them in this one.
    With `ray`, those are the cores of that Ray, and each trial runs on one node.
    `preset`, `config` and the other keywords are as for `train`, and hold for every variant that reads them; but `out`
    is the study's folder, and `target` is only timed, never a reason to stop. The same call continues a study that was
    interrupted. A trial that fails is listed in the result's `failures`; only if all fail is that an error.
    """
    check_jobs(jobs)
    keywords = settings if env is None else {"env": env, **settings}
    out, ray = map(gather(None, config, keywords).settings.get, ("out", "ray"))
    plan = make_plan(choices_of(algorithms, presets, vary, variants), seeds, preset, config, keywords)
    if jobs != 0:
        require_portable(plan)
    path, view = user_path(out) if out else default_folder(plan), choose_view(quiet)
    with resumable(path, view), jobs_at_once(ray, jobs) as jobs:
        comparison = carry_out(plan, path, jobs, ray, view)
    if not quiet:
        print(f"{comparison}\n\nThe curves are in {comparison.chart}")
    return comparison


@contextlib.contextmanager
def resumable(path: Path, view: View) -> Iterator[None]:
    """On Ctrl-C, say how the study in `path` goes on."""
    try:
        yield
    except KeyboardInterrupt:
        view.alert(f"Interrupted. To go on, run the same again with {path} as out.")
        raise


def carry_out(plan: Plan, path: Path, jobs: int, ray: str | None, view: View) -> Comparison:
    """Finish the plan's trials in the study folder `path`, and write the results there."""
    jobs = min(jobs, len(plan.variants) * len(plan.seeds))
    with RunWriter(path) as held:
        claim(path, plan)
        # Seed by seed, so that a machine whose load changes slows every variant alike.
        tasks = [
            _Task(position, seed, trial_folder(held.path, position, variant, seed))
            for seed in plan.seeds
            for position, variant in enumerate(plan.variants)
        ]
        view.say(f"Comparing {', '.join(variant.name for variant in plan.variants)} on {plan.title}, in {path}")
        for note in plan.notes:
            view.say(note)
        failed = _run(plan, tasks, jobs, ray, view)
        comparison = _sum_up(plan, tasks, failed, path)
        _write(comparison)
    return comparison


def check_jobs(jobs: Any) -> None:
    if jobs is not None and (type(jobs) is not int or jobs < 0):
        raise ConfigError(f"jobs cannot be {jobs!r}. Give a number of processes, or 0 to run trials in this one.")


def sources_of(plan: Plan, more_wrappers: Iterable[tuple[Any, ...]] = ()) -> list[Source]:
    config = plan.variants[0].config
    wrappers = tuple(itertools.chain(*(variant.config.wrappers for variant in plan.variants), *more_wrappers))
    return [Source(env, wrappers=wrappers) for env in (config.env, config.eval_env) if env is not None]


def require_portable(plan: Plan, *more: Any) -> None:
    with contextlib.suppress(Exception):
        cloudpickle.dumps([[variant.recipe for variant in plan.variants], more])
        if all(map(can_travel, sources_of(plan))):
            return
    raise ConfigError(
        "The environment or a function of yours cannot be sent to another process. Make it hold no open file, socket"
        " or lock, or set jobs=0 to run the trials in this process."
    )


def recipe_among(variant: Variant, jobs: int) -> Recipe:
    """Trials that run side by side already fill the cores, so they start no workers unasked."""
    asked = {"workers", "step_timeout", "restarts"} & variant.recipe.settings.keys()
    return (with_settings(variant, {"workers": 0}) if jobs > 1 and not asked else variant).recipe


def _finish(recipes: list[Recipe], task: _Task) -> None:
    finish_trial(recipes[task.variant], task.seed, task.folder)


def _run(plan: Plan, tasks: list[_Task], jobs: int, ray: str | None, view: View) -> dict[_Task, str]:
    """Finish the trials, and return why those failed that did."""
    waiting, failed = [task for task in tasks if not is_finished(task.folder)], {}
    if kept := len(tasks) - len(waiting):
        view.say(f"Keeping {kept} finished trials of {len(tasks)}. To start afresh, choose another out.")
    finish = functools.partial(_finish, [recipe_among(variant, jobs) for variant in plan.variants])
    with contextlib.closing(run_tasks(finish, waiting, jobs, sources_of(plan), ray)) as results:
        for count, (task, result) in enumerate(results, kept + 1):
            if isinstance(result, Failure):
                failed[task] = result.reason
            outcome = f"failed. {failed[task]}" if task in failed else f"score {Run(task.folder).score:.5g}"
            view.say(f"[{count}/{len(tasks)}] {plan.variants[task.variant].name}, seed {task.seed}: {outcome}")
    if len(failed) == len(tasks):
        raise RunError(f"Every trial failed. Fix the cause and run the same again. The first: {failed[tasks[0]]}")
    return failed


def _sum_up(plan: Plan, tasks: list[_Task], failed: dict[_Task, str], path: Path) -> Comparison:
    trials: dict[str, list[Trial]] = {variant.name: [] for variant in plan.variants}
    failures: dict[str, dict[int, str]] = {}
    for task in tasks:
        name = plan.variants[task.variant].name
        if task in failed:
            failures.setdefault(name, {})[task.seed] = failed[task]
        else:
            trials[name].append(Trial.read(task.seed, Run(task.folder)))
    return Comparison(path, plan.title, plan.target, trials, failures)


def _write(comparison: Comparison) -> None:
    from surefoot.insight.charts import to_png
    from surefoot.insight.comparison import draw_comparison

    results = {"target": comparison.target, "variants": comparison.rows, "failures": comparison.failures}
    write_atomically(comparison.path / RESULTS, json.dumps(results, indent=2).encode() + b"\n")
    write_atomically(comparison.chart, to_png(draw_comparison(comparison)))
