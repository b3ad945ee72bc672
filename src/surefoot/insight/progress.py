"""The charts of a report: each on its own for a page, or all in one figure."""

import math
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from surefoot.insight import charts
from surefoot.insight.history import AVERAGED_EPISODES, History
from surefoot.insight.overlay import COLORS, MEDIANS, Series, median_line

_MOST_INFO = 6
_PANEL_INCHES = (3.7, 2.7)
_NO_EPISODE = "No episode has ended"


class Panel(NamedTuple):
    """A chart of one metric. If no run has the metric, it says `missing`, or with nothing to say is left out."""

    metric: str
    title: str
    caption: str
    axis: str = "steps"
    missing: str = ""


_AVERAGE = f"a moving average over {AVERAGED_EPISODES} episodes"
_TIME = Panel(
    "",
    "Where the time went",
    "Starting includes the first iteration, which compiles. The rest is saving, scoring and callbacks.",
)
_RESULTS = (
    Panel("return", "Training return", f"Raw returns with sampled actions, as {_AVERAGE}.", missing=_NO_EPISODE),
    Panel("return", "Return over time", "The same, by the clock, with start-up.", "seconds", _NO_EPISODE),
    Panel(
        "eval_return",
        "Evaluation return",
        "The mean of each evaluation, with the likeliest actions.",
        missing="No evaluation",
    ),
    Panel("length", "Episode length", f"Steps in a training episode, as {_AVERAGE}.", missing=_NO_EPISODE),
    Panel(
        "reward",
        "Reward per step",
        "The mean over each rollout. It needs no episode to end. A held action counts as one step.",
    ),
    _TIME,
)
_UPDATES = (
    Panel("actor_loss", "Actor loss", "The negative of the objective. It need not fall as the agent improves."),
    Panel("critic_loss", "Critic loss", "How far the critic is from its targets, after each update."),
    Panel("loss", "Total loss", "The actor's loss, less the entropy bonus, plus the critic's weighted loss."),
    Panel("advantage", "Mean advantage", "Before standardizing. With a critic, above 0 is better than it expected."),
    Panel("kl", "KL of an update", "How far each update moved the policy, in nats."),
    Panel("clip_fraction", "Clip fraction", "The share of samples whose probability ratio left the clip range."),
    Panel("entropy", "Entropy", "How random the policy is, in nats. It falls as the policy makes up its mind."),
    Panel(
        "explained_variance",
        "Explained variance",
        "1 is a perfect critic, and 0 no better than a constant. The axis stops at −1.",
    ),
    Panel("learning_rate", "Learning rate", "The actor's rate, after its schedule and any adaptation."),
    Panel("log_std", "Exploration: log σ", "The noise of continuous actions, whose range counts as ±1."),
    Panel("saturation", "Saturated actions", "The share of continuous actions that were at a bound."),
    Panel("kl_coefficient", "KL coefficient", "The weight of the KL penalty, as it adapts."),
)
_LOGARITHMIC = ("critic_loss", "kl", "kl_coefficient")  # where they span enough


def choose_panels(histories: list[History]) -> dict[str, list[Panel]]:
    """The charts that these runs have something for, under their headings."""
    if all(history.is_clone for history in histories):
        return {}
    known = {metric for history in histories for metric in history.curves}
    info = [
        Panel(
            metric,
            charts.label(metric.removeprefix("info/"), 26),
            f"{charts.label(metric)} as an episode ends, as {_AVERAGE}.",
        )
        for metric in sorted(known)
        if metric.startswith("info/")
    ]
    offered = {"Results": _RESULTS, "Updates": _UPDATES, "From the environment": info[:_MOST_INFO]}
    chosen = {
        heading: [panel for panel in panels if panel.metric in known or panel.missing or panel is _TIME]
        for heading, panels in offered.items()
    }
    return {heading: panels for heading, panels in chosen.items() if panels}


def draw_one(panel: Panel, series: list[Series]) -> Figure:
    with charts.panels(1, 1, _PANEL_INCHES) as (figure, (axes,)):
        _draw(axes, panel, series)
    return figure


def draw_all(panels: list[Panel], series: list[Series], title: str) -> Figure:
    columns = 3 if len(panels) <= 18 else 4
    rows = math.ceil(len(panels) / columns)
    with charts.panels(rows, columns, (_PANEL_INCHES[0] * columns, _PANEL_INCHES[1] * rows + 0.6)) as (figure, every):
        for axes, panel in zip(every, panels, strict=False):
            _draw(axes, panel, series)
        for axes in every[len(panels) :]:
            axes.remove()
        figure.suptitle(f"{title}\n{MEDIANS}" if any(each.has_median for each in series) else title, size=11)
        charts.add_legend(figure, [(each.name, {"color": each.color}) for each in series])
    return figure


def draw_words(lines: list[str], title: str) -> Figure:
    """In place of `draw_all`, for runs that have nothing to chart."""
    with charts.panels(1, 1, (3 * _PANEL_INCHES[0], 1.2 + 0.2 * len(lines))) as (figure, (axes,)):
        axes.set_axis_off()
        axes.text(0.5, 0.5, "\n".join(lines), ha="center", va="center", linespacing=1.4)
        figure.suptitle(title, size=11)
    return figure


def _draw(axes: Axes, panel: Panel, series: list[Series]) -> None:
    axes.set_title(panel.title)
    if panel is _TIME:
        return _draw_phases(axes, series)
    histories = [history for each in series for history in each.runs]
    for each in reversed(series):  # so that the first is on top
        _draw_series(axes, panel, each, len(histories))
    if not axes.lines:
        return charts.say_in(axes, panel.missing)
    _scale(axes, panel)
    thresholds = {history.summary.get("threshold", history.settings.get("target")) for history in histories}
    if panel.metric.endswith("return") and len(thresholds) == 1 and (threshold := thresholds.pop()) is not None:
        axes.axhline(threshold, **charts.TARGET)
        axes.set_title(f"goal {threshold:g}", loc="right", color=charts.GRAY, size=9)
    axes.set_xlim(0, max(axes.get_xlim()[1], 5 if panel.axis == "steps" else 0))  # so that ticks are whole steps


def _draw_series(axes: Axes, panel: Panel, series: Series, among: int) -> None:
    curves = [history.curves[panel.metric] for history in series.runs if panel.metric in history.curves]
    lines, crowded = [(getattr(curve, panel.axis), curve.mean) for curve in curves], among > COLORS
    style: dict[str, Any] = {"color": series.color, "markersize": 4, "linewidth": 0.8 if crowded else 1.4}
    for (x, y), curve in zip(lines, curves, strict=True):
        dotted = len(x) == 1 or (panel.metric == "eval_return" and len(x) <= 40 and not crowded)
        axes.plot(x, y, marker="o" if dotted else "", alpha=0.3 if series.has_median else 1, **style)
        if among == 1:
            axes.fill_between(x, curve.low, curve.high, color=series.color, alpha=0.22, linewidth=0.8)
    if lines and series.has_median:
        axes.plot(*median_line(lines), color=series.color, linewidth=1.8, zorder=3)


def _scale(axes: Axes, panel: Panel) -> None:
    axes.set_xlabel("environment steps" if panel.axis == "steps" else "seconds")
    axes.locator_params(nbins=5)
    if panel.axis == "steps":
        charts.count_in_thousands(axes)
    low, high = axes.dataLim.intervaly
    if panel.metric in _LOGARITHMIC and 1e-9 * high < low < high / 100:
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter(NullFormatter())
    elif panel.metric == "explained_variance":
        axes.set_ylim(np.clip(low, -1, 0) - 0.05, 1.05)
    elif panel.metric in ("learning_rate", "clip_fraction", "saturation"):
        axes.set_ylim(-0.04 * (high or 1), 1.08 * (high or 1))


def _draw_phases(axes: Axes, series: list[Series]) -> None:
    """A bar for each phase and color: the mean over that color's runs."""
    names, height = list(series[0].runs[0].phases), 0.8 / len(series)
    for position, each in enumerate(series):
        seconds = np.mean([list(history.phases.values()) for history in each.runs], axis=0)
        bars = axes.barh(np.arange(len(names)) - 0.4 + height * (position + 0.5), seconds, height, color=each.color)
        if len(series) == 1:
            axes.bar_label(bars, [f"{share:.0%}" for share in seconds / (seconds.sum() or 1)], padding=3)
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel="seconds", xmargin=0.2)
    axes.set_xlim(left=0)
    axes.locator_params(axis="x", nbins=4)
    axes.invert_yaxis()
    axes.grid(axis="y", visible=False)
