"""The words and tables of a report."""

import json
import math
from pathlib import Path
from typing import Any

from surefoot.insight.charts import label
from surefoot.insight.history import History
from surefoot.insight.overlay import MEDIANS, Series, name_of, sets_of_seeds
from surefoot.insight.pages import Html, element, group, section, table
from surefoot.runs.doctor import Finding
from surefoot.training.budget import budget_in_words
from surefoot.training.view import duration

_NAMED_RUNS = 5  # beside a finding
_NONE = element("p", "None.")
_BACKENDS = {"envpool": ", on EnvPool", "ale": ", on ale-py's vector environment"}
_CLONING = {
    "episodes": ("episodes demonstrated", ",.0f"),
    "steps": ("steps demonstrated", ",.0f"),
    "held_out_episodes": ("episodes held out", ",.0f"),
    "epochs": ("epochs", ".4g"),
    "loss": ("loss", ".4g"),
    "accuracy": ("choices that match", ".1%"),
    "action_error": ("error of continuous actions", ".2g"),
    "explained_variance": ("variance that the critic explains", "z.0%"),
}


def describe(history: History) -> list[str]:
    """A sentence on what the run was, and one on how far it got."""
    settings, summary = history.settings, history.summary
    budget = budget_in_words(settings)
    goal = (
        f"for {budget}" if settings.get("target") is None else f"to a score of {settings['target']:g}, within {budget}"
    )
    if history.is_clone:
        origin = history.imitation.get("demonstrations")
        what = f"{_task(history)}, from {label(Path(str(origin)).name, 60) if origin else 'demonstrations'}"
        spent = ""
    else:
        what = f"{_task(history)} {goal}{_BACKENDS.get(settings.get('backend', ''), '')}"
        spent = f"{summary['steps']:,.0f} steps and "
    ending = f"{history.outcome.capitalize()} after {spent}{_time(summary['seconds'])}"
    if history.outcome == "unfinished":
        ending += f": running or stopped, and last written {duration(history.idle_seconds)} before this report"
    elif summary.get("score") is not None:
        ending += f", with a score of {_score(history)} over {label(str(summary.get('score_episodes')))} fresh episodes"
    return [f"{what}.", f"{ending}."]


def cloning_figures(history: History) -> dict[str, str]:
    """What a clone was made from, and how well it fits that."""
    numbers = {name: value for name, value in history.imitation.items() if isinstance(value, int | float)}
    return {words: format(numbers[name], form) for name, (words, form) in _CLONING.items() if name in numbers}


def list_cloning(histories: list[History]) -> list[Html]:
    """A section on the runs that began as clones, if there are any."""
    clones = [(history.name, cloning_figures(history)) for history in histories if history.imitation]
    known = [words for words, _ in _CLONING.values() if any(words in figures for _, figures in clones)]
    rows = [[words, *(figures.get(words, "–") for _, figures in clones)] for words in known]
    caption = "The fit is on the held-out episodes, or with none, on all. A continuous action's range counts as ±1."
    return [section("Cloning", table([["", *(name for name, _ in clones)], *rows], caption))] if clones else []


def list_runs(series: list[Series]) -> Html:
    ranked = sorted(((run, each.color) for each in series for run in each.runs), key=lambda pair: -pair[0].level)
    rows = [
        [
            element("span", _swatch(color), history.name),
            _score(history),
            history.outcome,
            f"{history.summary['steps']:,.0f}",
            _time(history.summary["seconds"]),
            _task(history),
        ]
        for history, color in ranked
    ]
    caption = "Best first. A score is the mean ± the deviation over fresh episodes; in brackets, the latest return."
    return table([["run", "score", "outcome", "steps", "time", "task"], *rows], caption)


def legend(series: list[Series]) -> Html:
    entries = [element("span", _swatch(each.color), each.name) for each in series]
    return group("legend", *entries, *[element("i", MEDIANS)] * any(each.has_median for each in series))


def list_findings(histories: list[History]) -> Html:
    """Each kind of finding once, with the evidence of the first run that has it."""
    by_name: dict[str, list[tuple[History, Finding]]] = {}
    for history in histories:
        for finding in history.findings:
            by_name.setdefault(finding.name, []).append((history, finding))
    blocks = []
    for cases in sorted(by_name.values(), key=lambda cases: not cases[0][1].serious):
        (first, finding), names = cases[0], [history.name for history, _ in cases]
        words, command = finding.parted_advice
        lines = [finding.evidence if len(histories) == 1 else f"{first.name}: {finding.evidence}", words]
        if command:
            lines.append(element("code", command))
        if finding.settings:
            lines.append(element("span", "Try: ", element("code", " ".join(finding.flags))))
        if len(names) > 1:
            more = f" and {len(names) - _NAMED_RUNS} more" * (len(names) > _NAMED_RUNS)
            lines.append(f"Found in {', '.join(names[:_NAMED_RUNS])}{more}.")
        parts = [element("h3", finding.problem), *(element("p", line) for line in lines)]
        blocks.append(group("finding serious" if finding.serious else "finding", *parts))
    return section("The doctor's findings", *(blocks or [_NONE]))


def list_settings(histories: list[History]) -> Html:
    """The changes that all the runs share, and then those of each run, or of each set of seeds."""
    shared = {
        name: change
        for name, change in histories[0].changes.items()
        if all(history.changes.get(name) == change for history in histories)
    }
    blocks = []
    if shared:
        rows = [[name, _value(change.value), _value(change.default)] for name, change in shared.items()]
        caption = "Each default is this version's, given the environment's spaces and the rows above it."
        whose = "value" if len(histories) == 1 else "in every run"
        blocks.append(table([["setting", whose, "default"], *rows], caption, "words"))
    own = []
    for runs in sets_of_seeds(histories):
        changes = {name: change for name, change in runs[0].changes.items() if name not in shared and name != "seed"}
        listed = ", ".join(f"{name}={_value(change.value)}" for name, change in changes.items())
        own.append([name_of(runs), ", ".join(str(run.settings.get("seed", 0)) for run in runs), listed or "none"])
    if len(histories) > 1:
        caption = "Runs that differ only in their seed share a row."
        blocks.append(table([["run", "seeds", "its own settings"], *own], caption, "words"))
    return section("Settings that differ from the defaults", *(blocks or [_NONE]))


def _task(history: History) -> str:
    learner = history.settings.get("algorithm", "ppo").upper() + " from a clone" * bool(history.imitation)
    return f"{'A clone' if history.is_clone else learner} on {label(str(history.settings.get('env')), 50)}"


def _score(history: History) -> str:
    score, deviation = history.summary.get("score"), history.summary.get("score_std")
    if score is None:
        return f"({history.level:.4g})" if math.isfinite(history.level) else "–"
    return f"{score:.5g} ± {deviation or 0:.3g}"


def _time(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 60 else duration(seconds)


def _value(value: Any) -> str:
    return label(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False), 300)


def _swatch(color: str) -> Html:
    return element("span", style=f"background: {color}", **{"class": "swatch"})
