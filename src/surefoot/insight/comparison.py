"""The chart of a comparison."""

import math
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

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


def draw_comparison(comparison: Comparison, shown: Sequence[Panel] = _PANELS, columns: int = 3) -> Figure:
    """Each variant's interquartile mean over the seeds, inside its 95% interval."""
    legend = [(name, charts.pen(position)) for position, name in enumerate(comparison.trials)]
    if comparison.target is not None:
        legend.append((f"target {comparison.target:g}", charts.TARGET))
    rows = math.ceil(len(shown) / columns)
    with charts.panels(rows, columns, (4.3 * columns, 3.1 * rows + 0.6)) as (figure, panels):
        for axes, (name, axis) in zip(panels, shown, strict=True):
            _draw_panel(axes, comparison, name, axis)
            if comparison.target is not None and name in ("evaluation", "training"):
                axes.axhline(comparison.target, **charts.TARGET)
        figure.suptitle(f"{comparison.title}\nLines are interquartile means, and bands their 95% intervals", size=11)
        charts.add_legend(figure, legend)
    return figure


def _draw_panel(axes: Axes, comparison: Comparison, name: str, axis: Axis) -> None:
    for position, trials in enumerate(comparison.trials.values()):
        if found := band(trials, name, axis):
            charts.draw_band(axes, found[0], *found[1], **charts.pen(position))
    if not axes.lines:
        charts.say_in(axes, "No episode ended" if name == "training" else "Not recorded by these variants")
    elif axis == "steps":
        charts.count_in_thousands(axes)
    axes.set(title=_LABELS[name][0], xlabel=_AXES[axis], ylabel=_LABELS[name][1])
    axes.set_xlim(left=0)
    if name in ("clip_fraction", "kl"):
        axes.set_ylim(bottom=-0.03 * axes.get_ylim()[1])  # a line at 0 stays clear of the axis
