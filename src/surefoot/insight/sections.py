"""The words and tables of a report."""

import json
import math
from typing import Any

from surefoot.config.defaults import BUDGETS
from surefoot.insight.charts import label
from surefoot.insight.history import History
from surefoot.insight.overlay import MEDIANS, Series, name_of, sets_of_seeds
from surefoot.insight.pages import Html, element, group, section, table
from surefoot.runs.doctor import Finding
from surefoot.training.view import duration

_NAMED_RUNS = 5  # beside a finding
_NONE = element("p", "None.")


def describe(history: History) -> list[str]:
    """A sentence on what the run was, and one on how far it got."""
    settings, summary = history.settings, history.summary
    budget = " or ".join(f"{settings[name]:,} {name}" for name in BUDGETS if settings.get(name))
    goal = (
        f"for {budget}" if settings.get("target") is None else f"to a score of {settings['target']:g}, within {budget}"
    )
    backend = ", on EnvPool" * (settings.get("backend") == "envpool")
    ending = f"{history.outcome.capitalize()} after {summary['steps']:,.0f} steps and {_time(summary['seconds'])}"
    if history.outcome == "unfinished":
        ending += f": running or stopped, and last written {duration(history.idle_seconds)} before this report"
    elif summary.get("score") is not None:
        ending += f", with a score of {_score(history)} over {label(str(summary.get('score_episodes')))} fresh episodes"
    return [f"{_task(history)} {goal}{backend}.", f"{ending}."]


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
        lines = [finding.evidence if len(histories) == 1 else f"{first.name}: {finding.evidence}", finding.advice]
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
    return f"{history.settings.get('algorithm', 'ppo').upper()} on {label(str(history.settings.get('env')), 50)}"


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
