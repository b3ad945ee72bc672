"""Draws the README's picture of the live view from a real run: python docs/make_picture.py"""

import contextlib
import io
import tempfile
from pathlib import Path

from rich.console import Console

import surefoot
from surefoot.training.view import LiveView

PICTURE = Path(__file__).with_name("live.svg")
ENV = "LunarLander-v3"
# Rich's own template fetches a font, and links to its makers.
TEMPLATE = """<svg viewBox="0 0 {width} {height}" xmlns="http://www.w3.org/2000/svg">
<style>
.{unique_id}-matrix {{ font: {char_height}px "DejaVu Sans Mono", Menlo, Consolas, monospace }}
.{unique_id}-title {{ font: bold 18px sans-serif }}
{styles}
</style>
<defs>{lines}</defs>
{chrome}
<g transform="translate({terminal_x}, {terminal_y})">{backgrounds}<g class="{unique_id}-matrix">{matrix}</g></g>
</svg>
"""


def picture() -> str:
    """What a terminal shows once the run has ended."""
    console = Console(
        file=io.StringIO(), record=True, width=122, force_terminal=True, force_interactive=False, highlight=False
    )
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        surefoot.train(ENV, quiet=LiveView(console))
    return console.export_svg(title=f"surefoot train {ENV}", code_format=TEMPLATE, unique_id="live")


if __name__ == "__main__":
    PICTURE.write_text(picture(), encoding="utf-8")
