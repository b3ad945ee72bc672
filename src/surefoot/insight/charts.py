"""What every chart shares: one look, text that stays text, and no window or global state."""

import contextlib
import io
import warnings
from collections.abc import Iterator
from typing import Any

import matplotlib
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

# Okabe and Ito's colors, which readers with color blindness can tell apart.
BLUE, RED, GREEN, PINK, ORANGE, SKY, BLACK = _COLORS = (
    "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#222222",
)  # fmt: skip
GRAY = "#777777"
_DASHES = ("-", "--", ":", "-.")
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


def to_png(figure: Figure) -> bytes:
    return _render(figure, format="png", dpi=130)


def to_svg(figure: Figure) -> bytes:
    return _render(figure, format="svg", metadata={"Date": None, "Creator": None})


def _render(figure: Figure, **options: Any) -> bytes:
    content = io.BytesIO()
    with _styled():
        figure.savefig(content, **options)
    return content.getvalue()
