"""What every chart shares: one look, text that stays text, and no window or global state."""

import contextlib
import io
import math
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import matplotlib
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

# Okabe and Ito's colors, which readers with color blindness can tell apart.
_COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#222222")
BLUE, RED, GREEN, *_, BLACK = _COLORS
GRAY = "#777777"
TARGET: dict[str, Any] = {"color": GRAY, "linestyle": "--", "linewidth": 1}
_DASHES = ("-", "--", ":", "-.")
_LETTERS_AN_INCH = 9.7
_WIDER_FONTS = ("Noto Sans CJK SC", "Noto Sans CJK JP", "Microsoft YaHei", "PingFang SC", "Arial Unicode MS")
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a $ in a user's name is a dollar sign
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "axes.formatter.useoffset": False,
    "font.size": 10,
    "axes.titlesize": 11,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
    "lines.linewidth": 1.8,
    "svg.hashsalt": "surefoot",
}


@contextlib.contextmanager
def _styled() -> Iterator[None]:
    installed = font_manager.get_font_names()
    fonts = ["DejaVu Sans", *(name for name in _WIDER_FONTS if name in installed)]
    with matplotlib.rc_context(_STYLE | {"font.family": fonts}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


@contextlib.contextmanager
def panels(rows: int, columns: int, size: tuple[float, float]) -> Iterator[tuple[Figure, list[Axes]]]:
    """A figure of `size` inches and its panels, row by row. Draw inside the block, where the style holds."""
    with _styled():
        figure = Figure(figsize=size, layout="constrained")
        yield figure, list(figure.subplots(rows, columns, squeeze=False).flat)


def pen(position: int) -> dict[str, Any]:
    """The color and dashes of one series among several."""
    return {"color": _COLORS[position % len(_COLORS)], "linestyle": _DASHES[position // len(_COLORS) % len(_DASHES)]}


def draw_band(axes: Axes, x: Any, middle: Any, low: Any, high: Any, **style: Any) -> None:
    """A line inside a shaded band; a dot, if there is only one point."""
    (line,) = axes.plot(x, middle, marker="o" if len(x) == 1 else "", **style)
    axes.fill_between(x, low, high, color=line.get_color(), alpha=0.16, linewidth=0)


def count_in_thousands(axes: Axes) -> None:
    """Label the horizontal axis 50k, 1M and so on."""
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.locator_params(axis="x", nbins=5)


def label(text: str, limit: int = 100) -> str:
    """A user's text on one line of at most `limit` characters, with any that cannot be shown spelt out."""
    text = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
    return text if len(text) <= limit else f"{text[: (limit - 1) // 2]}…{text[-(limit // 2) :]}"


def say_in(axes: Axes, text: str) -> None:
    """Explain an empty panel."""
    axes.text(0.5, 0.5, text, transform=axes.transAxes, ha="center", color=GRAY)
    axes.set(xticks=[], yticks=[])


def add_legend(figure: Figure, entries: Sequence[tuple[str, dict[str, Any]]]) -> None:
    """Name each style of line beneath the panels. The figure grows to make room."""
    names, (width, height) = [label(name) for name, _ in entries], figure.get_size_inches()
    across = max(1, min(len(names), int(_LETTERS_AN_INCH * width) // (max(map(len, names)) + 8)))
    figure.set_size_inches(width, height + 0.25 * math.ceil(len(names) / across))
    handles = [Line2D([], [], **style) for _, style in entries]
    legend = figure.legend(handles, ["."] * len(names), loc="outside lower center", ncols=across)
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set_text(name)  # as a label, a name that starts with an underscore could be left out


def to_png(figure: Figure, comment: str | None = None) -> bytes:
    return _render(figure, format="png", dpi=130, metadata={"Comment": comment})


def to_svg(figure: Figure) -> bytes:
    return _render(figure, format="svg", metadata={"Date": None, "Creator": None})


def _render(figure: Figure, **options: Any) -> bytes:
    content = io.BytesIO()
    with _styled():
        figure.savefig(content, **options)
    return content.getvalue()
