"""What the user sees of a run: a live panel in a terminal or notebook, and plain lines anywhere else."""

import contextlib
import os
import sys
import time
from typing import TYPE_CHECKING, Any

from surefoot.config.settings import Config
from surefoot.errors import printable
from surefoot.training.budget import share_spent

if TYPE_CHECKING:
    from rich.console import Console

_BARS = "▁▂▃▄▅▆▇█"
_HEALTH = {
    "kl": "KL {:.2g}",
    "clip_fraction": "clip fraction {:.2f}",
    "entropy": "entropy {:.2f}",
    "explained_variance": "explained variance {:z.2f}",
}


def curve(values: list[float], width: int = 48) -> str:
    """A line of bars that follows `values` from first to last."""
    points = [values[len(values) * (i + 1) // width - 1] for i in range(width)] if len(values) > width else values
    low, high = min(points, default=0), max(points, default=0)
    return "".join(_BARS[int((len(_BARS) - 1) * (point - low) / ((high - low) or 1))] for point in points)


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return (
        f"{minutes // 60} h {minutes % 60} min"
        if minutes >= 60
        else f"{minutes} min {seconds} s".removeprefix("0 min ")
    )


class View:
    """Shows only alerts, and is the base of the views that show more. A lost terminal or pipe never ends a run."""

    def say(self, message: str) -> None:
        """Show a line that stays."""

    def alert(self, message: str) -> None:
        """Show a line that stays, even to a user who asked for quiet."""
        with contextlib.suppress(OSError):
            self._print(printable(message))

    def _print(self, text: str) -> None:
        print(text, file=sys.stderr, flush=True)

    def start(self, config: Config) -> None:
        """The run has its settings."""

    def show(self, row: dict[str, Any], recent_returns: list[float]) -> None:
        """Take in an iteration's metrics."""

    def close(self) -> None:
        """Training is over."""


class PlainView(View):
    """A line every few seconds, on standard error."""

    interval = 5.0
    _pending = False  # the latest row has not been drawn

    def say(self, message: str) -> None:
        self.alert(message)

    def start(self, config: Config) -> None:
        self._config = config
        self._first: dict[str, Any] = {}
        self._latest: dict[str, Any] = {}
        self._returns: list[float] = []
        self._shown_at = float("-inf")

    def show(self, row: dict[str, Any], recent_returns: list[float]) -> None:
        self._first = self._first or row
        self._latest |= row
        if recent_returns:
            self._returns.append(sum(recent_returns) / len(recent_returns))
        self._pending = True
        if time.monotonic() - self._shown_at >= self.interval:
            self._refresh()

    def close(self) -> None:
        if self._pending:
            self._refresh()

    def _refresh(self) -> None:
        self._shown_at, self._pending = time.monotonic(), False
        with contextlib.suppress(OSError):
            self._draw()

    def _draw(self) -> None:
        self.say(" | ".join(filter(None, [self._pace(), self._scores(), self._health()])))

    def _share(self, row: dict[str, Any]) -> float:
        return share_spent(self._config, row["steps"], row["iteration"], row["seconds"])

    def _pace(self) -> str:
        first, row = self._first, self._latest
        text = f"{row['steps']:,} steps ({self._share(row):.0%}) in {duration(row['seconds'])}"
        if (elapsed := row["seconds"] - first["seconds"]) > 0 and (gain := self._share(row) - self._share(first)) > 0:
            bound = "at most " if self._config.target is not None else ""
            text += f", {(row['steps'] - first['steps']) / elapsed:,.0f} steps/s"
            text += f", {bound}{duration((1 - self._share(row)) * elapsed / gain)} left"
        return text

    def _scores(self) -> str:
        scores = {"return": self._returns[-1] if self._returns else None, "evaluation": self._latest.get("eval_return")}
        return ", ".join(f"{name} {value:.4g}" for name, value in scores.items() if value is not None)

    def _health(self) -> str:
        return ", ".join(form.format(self._latest[name]) for name, form in _HEALTH.items() if name in self._latest)


class LiveView(PlainView):
    """A panel that redraws in place."""

    interval = 0.2

    def __init__(self, console: "Console | None" = None) -> None:
        from rich.console import Console
        from rich.live import Live

        self._console = console or Console(stderr=True, highlight=False, markup=False, emoji=False)
        self._live = Live(console=self._console, auto_refresh=False, redirect_stdout=sys.stdout.isatty())

    def _print(self, text: str) -> None:
        self._console.print(text, soft_wrap=True)

    def close(self) -> None:
        super().close()
        with contextlib.suppress(OSError):
            self._live.stop()

    def _draw(self) -> None:
        from rich.console import Group
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        bar = Table.grid()
        bar.add_row(ProgressBar(total=1, completed=self._share(self._latest), width=48))
        bars = "" if self._console.options.ascii_only else curve(self._returns)
        scores = Text.assemble((bars, "green"), "  " if bars else "", (self._scores(), "bold"))
        self._live.start()
        self._live.update(Group(bar, Text(self._pace()), scores, Text(self._health(), "dim")), refresh=True)


class NotebookView(PlainView):
    """A block of text in the cell's output that is replaced in place. It needs no widgets."""

    interval = 0.5
    _handle: Any = None

    def _print(self, text: str) -> None:
        print(text, flush=True)

    def _draw(self) -> None:
        from IPython.display import Pretty, display

        text = Pretty(f"{self._pace()}\n{curve(self._returns)}  {self._scores()}\n{self._health()}")
        if self._handle is None:
            self._handle = display(text, display_id=True)
        else:
            self._handle.update(text)


def choose_view(quiet: bool | View) -> View:
    """The view that suits where the output goes, unless `quiet` is a view already."""
    if quiet:
        return quiet if isinstance(quiet, View) else View()
    if "IPython" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel"):
        return NotebookView()
    return LiveView() if sys.stderr.isatty() and os.environ.get("TERM") not in ("dumb", "unknown") else PlainView()
