"""Self-contained HTML pages: no script, and nothing to fetch. All text is escaped, so a user's names stay text."""

import base64
import html
from collections.abc import Iterable, Sequence
from pathlib import Path

from matplotlib.figure import Figure

from surefoot.insight.charts import to_svg
from surefoot.runs.files import write_atomically, writing

_POLICY = "default-src 'none'; img-src data:; media-src data:; style-src 'unsafe-inline'"
_CSS = """
body { max-width: 62rem; margin: 2rem auto; padding: 0 1rem; font: 17px/1.55 system-ui, sans-serif; color: #222;
  background: #fff }
h2 { margin-top: 2.6rem }
p, figcaption { max-width: 46rem; overflow-wrap: anywhere }
pre { padding: .7rem 1rem; background: #f4f4f4; overflow-x: auto; font-size: .9rem }
figure { margin: 1.4rem 0 }
img { max-width: 100% }
figcaption, caption { color: #555; font-size: .9rem; text-align: left; caption-side: bottom }
table { display: block; overflow-x: auto; border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .3rem .8rem; border-bottom: 1px solid #ddd; text-align: right }
th:first-child, td:first-child { text-align: left }
caption { padding-top: .5rem }
"""


class Html(str):
    """Markup that is safe to put in a page as it is. Any other string is text."""


def element(tag: str, *children: str, **attributes: str) -> Html:
    """An element whose children and attributes are escaped, apart from children that are Html already."""
    opening = "".join([tag, *(f' {name}="{html.escape(value)}"' for name, value in attributes.items())])
    content = "".join(child if isinstance(child, Html) else html.escape(child) for child in children)
    return Html(f"<{opening}>" if tag in ("img", "meta") else f"<{opening}>{content}</{tag}>")


def section(heading: str, *blocks: str) -> Html:
    """A heading over some blocks, of which plain strings become paragraphs."""
    parts = (block if isinstance(block, Html) else element("p", block) for block in blocks)
    return element("section", element("h2", heading), *parts)


def figure(chart: Figure, caption: str) -> Html:
    source = "data:image/svg+xml;base64," + base64.b64encode(to_svg(chart)).decode()
    return element("figure", element("img", src=source, alt=caption), element("figcaption", caption))


def table(cells: Sequence[Sequence[str]], caption: str) -> Html:
    """A table whose first row is its headings."""
    rows = ([element("td" if index else "th", cell) for cell in row] for index, row in enumerate(cells))
    return element("table", element("caption", caption), *(element("tr", *row) for row in rows))


def write_page(path: Path, title: str, blocks: Iterable[Html]) -> None:
    head = element(
        "head",
        element("meta", charset="utf-8"),
        element("meta", name="viewport", content="width=device-width, initial-scale=1"),
        element("meta", content=_POLICY, **{"http-equiv": "Content-Security-Policy"}),
        element("title", title),
        element("style", Html(_CSS)),
    )
    page = element("html", head, element("body", element("h1", title), *blocks), lang="en")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, f"<!doctype html>\n{page}\n".encode(errors="xmlcharrefreplace"))
