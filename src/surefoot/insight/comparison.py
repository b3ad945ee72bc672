"""The chart of a comparison."""

import math
from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from surefoot.insight import charts
from surefoot.studies.curves import Axis, band
from surefoot.studies.results import Comparison

Panel = tuple[str, Axis]

_PANELS: tuple[Panel, ...] = (
    ("evaluation", "steps"), ("training", "steps"), ("clip_fraction", "steps"),
    ("evaluation", "seconds"), ("training", "seconds"), ("kl", "steps"),
)  # fmt: skip
_LABELS = {
    "evaluation": ("Evaluation: likeliest actions", "return"),
    "training": ("Training: sampled actions", "return"),
    "clip_fraction": ("Clip fraction", "share of samples"),
    "kl": ("KL of an update", "nats"),
}
_AXES = {"steps": "environment steps", "seconds": "seconds of training"}
_LEGEND_CHARACTERS = 125


def draw_comparison(comparison: Comparison, shown: Sequence[Panel] = _PANELS, columns: int = 3) -> Figure:
    """Each variant's interquartile mean over the seeds, inside its 95% interval."""
    names = [name if len(name) <= 100 else f"{name[:49]}…{name[-50:]}" for name in comparison.trials]
    handles = [Line2D([], [], **charts.pen(position)) for position in range(len(names))]
    target: dict[str, Any] = {"color": charts.GRAY, "linestyle": "--", "linewidth": 1}
    if comparison.target is not None:
        names, handles = [*names, f"target {comparison.target:g}"], [*handles, Line2D([], [], **target)]
    across = max(1, min(len(names), _LEGEND_CHARACTERS * columns // 3 // (max(map(len, names)) + 8)))
    rows = math.ceil(len(shown) / columns)
    size = (4.3 * columns, 3.1 * rows + 0.6 + 0.25 * math.ceil(len(names) / across))
    with charts.panels(rows, columns, size) as (figure, panels):
        for axes, (name, axis) in zip(panels, shown, strict=True):
            _draw_panel(axes, comparison, name, axis)
            if comparison.target is not None and name in ("evaluation", "training"):
                axes.axhline(comparison.target, **target)
        figure.suptitle(f"{comparison.title}\nLines are interquartile means, and bands their 95% intervals", size=11)
        legend = figure.legend(handles, ["."] * len(names), loc="outside lower center", ncols=across)
        for text, name in zip(legend.get_texts(), names, strict=True):
            text.set_text(name)  # as a label, a name that starts with an underscore could be left out
    return figure


def _draw_panel(axes: Axes, comparison: Comparison, name: str, axis: Axis) -> None:
    for position, trials in enumerate(comparison.trials.values()):
        if found := band(trials, name, axis):
            charts.draw_band(axes, found[0], *found[1], **charts.pen(position))
    if not axes.lines:
        missing = "No episode ended" if name == "training" else "Not recorded by these variants"
        axes.text(0.5, 0.5, missing, transform=axes.transAxes, ha="center", color=charts.GRAY)
    elif axis == "steps":
        charts.count_in_thousands(axes)
    axes.set(title=_LABELS[name][0], xlabel=_AXES[axis], ylabel=_LABELS[name][1])
    axes.set_xlim(left=0)
    if name in ("clip_fraction", "kl"):
        axes.set_ylim(bottom=-0.03 * axes.get_ylim()[1])  # a line at 0 stays clear of the axis
