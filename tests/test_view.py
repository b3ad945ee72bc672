"""What a run shows in a terminal, a log and a notebook."""

import contextlib
import io
import os
import re
import sys
import types

import pytest
from helpers import TINY, UNSCORED

from surefoot import Config, train
from surefoot.training import view

AWKWARD = "[bold]:smile:\x1b[2J <b>"


def rows():
    health = {"kl": 0.012, "clip_fraction": 0.25, "entropy": 0.69, "explained_variance": 0.5}
    return [{"iteration": i, "steps": 1000 * i, "seconds": 2.0 * i, **health} for i in (1, 2, 3)]


def play(shown):
    shown.say(AWKWARD)
    shown.start(Config(steps=10_000))
    for row in rows():
        shown.show(row, [row["iteration"] * 10.0])
    shown.close()


def assert_complete(text):
    assert "3,000 steps (30%) in 6 s, 500 steps/s, 14 s left" in text
    assert "return 30" in text
    assert "KL 0.012, clip fraction 0.25, entropy 0.69, explained variance 0.5" in text


@pytest.fixture
def terminal(monkeypatch):
    """Calls a function with standard error on a pseudo-terminal, and returns what it drew."""
    pty = pytest.importorskip("pty")
    monkeypatch.setenv("TERM", "xterm-256color")
    monkeypatch.setenv("COLUMNS", "100")

    def drawn_by(function, encoding="utf-8"):
        screen, device = pty.openpty()
        with open(device, "w", encoding=encoding) as file, contextlib.redirect_stderr(file):  # noqa: PTH123
            function()
            print("end", file=file, flush=True)
            drawn = b""
            while not drawn.endswith(b"end\r\n"):
                drawn += os.read(screen, 65536)
        os.close(screen)
        return drawn.decode()

    return drawn_by


def test_a_log_gets_the_first_row_and_the_last(capsys):
    play(view.choose_view(quiet=False))
    said, first, last = capsys.readouterr().err.splitlines()
    assert said == "[bold]:smile:\\x1b[2J <b>"
    assert first.startswith("1,000 steps (10%)")
    assert_complete(last)


def test_a_terminal_gets_a_panel_that_redraws_in_place(terminal):
    drawn = terminal(lambda: play(view.choose_view(quiet=False)))
    assert drawn.startswith("[bold]:smile:\\x1b[2J <b>\r\n")
    assert re.findall(r"\x1b\[\?25(.)", drawn) == ["l", "h"]  # the cursor is hidden, and comes back
    panel = re.sub(r"\x1b\[[\d;?]*\w", "", drawn.rpartition("\x1b[1A")[2])
    assert_complete(panel)
    assert "▁▄█" in panel and "━" in panel


def test_an_ascii_terminal_gets_no_bars(terminal):
    assert_complete(terminal(lambda: play(view.choose_view(quiet=False)), encoding="ascii"))


def test_a_dumb_terminal_gets_plain_lines(terminal, monkeypatch):
    monkeypatch.setenv("TERM", "dumb")
    drawn = terminal(lambda: play(view.choose_view(quiet=False)))
    assert "1,000 steps" in drawn and "\x1b" not in drawn


def test_a_notebook_gets_one_block_of_text_that_is_replaced(monkeypatch, capsys):
    def display(text, display_id):
        blocks.append([text])
        return types.SimpleNamespace(update=blocks[-1].append)

    blocks, shell = [], types.SimpleNamespace(kernel=None)
    monkeypatch.setitem(sys.modules, "IPython", types.SimpleNamespace(get_ipython=lambda: shell))
    monkeypatch.setitem(sys.modules, "IPython.display", types.SimpleNamespace(display=display, Pretty=str))
    play(view.choose_view(quiet=False))
    ((*_, last),) = blocks
    assert_complete(last)
    assert capsys.readouterr().err == ""


def test_a_run_outlives_its_output():
    class Gone(io.StringIO):
        def write(self, _):
            raise BrokenPipeError

    with contextlib.redirect_stderr(Gone()):
        run = train("CartPole-v1", iterations=2, **TINY, **UNSCORED)
    assert run.summary["iterations"] == 2


@pytest.mark.parametrize(
    ("values", "bars"), [([], ""), ([5], "▁"), ([2, 2], "▁▁"), ([-1, 6], "▁█"), (list(range(800)), "▁▃▅█")]
)
def test_the_curve_spans_its_values(values, bars):
    assert view.curve(values, width=4) == bars


@pytest.mark.parametrize(
    ("seconds", "text"), [(0.2, "0 s"), (59.6, "1 min 0 s"), (605, "10 min 5 s"), (7260, "2 h 1 min")]
)
def test_durations(seconds, text):
    assert view.duration(seconds) == text
