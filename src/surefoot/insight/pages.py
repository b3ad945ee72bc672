"""Self-contained HTML pages: no script, and nothing to fetch. All text is escaped, so a user's names stay text."""

import base64
import html
from collections.abc import Iterable, Sequence

from matplotlib.figure import Figure

from surefoot.insight.charts import to_svg
from surefoot.insight.outputs import Output

_POLICY = "default-src 'none'; img-src data:; media-src data:; style-src 'unsafe-inline'"
_CSS = """
body { max-width: 62rem; margin: 2rem auto; padding: 0 1rem; font: 17px/1.55 system-ui, sans-serif; color: #222;
  background: #fff }
h1 { line-height: 1.2 }
h2 { margin-top: 2.6rem; line-height: 1.25 }
h3 { margin: 0; font-size: 1rem }
h1, h3, p, figcaption, .legend, .words td { overflow-wrap: anywhere }
p, figcaption { max-width: 46rem }
pre { padding: .7rem 1rem; background: #f4f4f4; white-space: pre-wrap; overflow-wrap: anywhere; font-size: .9rem }
figure { margin: 1.4rem 0 }
img { max-width: 100%; vertical-align: top }
figcaption { margin-top: .4rem; color: #555; font-size: .9rem; line-height: 1.35 }
table { border-collapse: collapse; font-size: .9rem; font-variant-numeric: tabular-nums }
th, td { padding: .3rem .7rem; border-bottom: 1px solid #ddd; text-align: left; vertical-align: top }
.numbers td { white-space: nowrap }
.numbers :is(th, td):not(:first-child) { text-align: right }
.words td { min-width: 5.6rem }
.scrolls { overflow-x: auto }
.grid { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(18rem, 100%), 1fr)); gap: 0 1.4rem }
.grid figure { margin: .7rem 0 }
.legend { display: flex; flex-wrap: wrap; gap: .1rem 1.2rem; margin-top: 2rem; padding: .4rem 0;
  border-block: 1px solid #ddd; background: #fff; font-size: .9rem }
@media (min-width: 48rem) { .legend { position: sticky; top: 0 } }
.swatch { display: inline-block; width: 1.1rem; height: .3rem; margin-right: .4rem; vertical-align: middle }
.finding { margin: 1rem 0; padding: .1rem 1rem; border-left: 4px solid #bbb }
.serious { border-color: #d55e00 }
.finding p { margin: .3rem 0 }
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


def group(kind: str, *children: str) -> Html:
    """Blocks that the style sheet's class `kind` lays out."""
    return element("div", *children, **{"class": kind})


def picture(content: bytes, kind: str, caption: str, **attributes: str) -> Html:
    """An image of the media type `image/kind`, held in the page itself."""
    source = f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
    image = element("img", src=source, alt=caption, **attributes)
    return element("figure", group("scrolls", image), element("figcaption", caption))


def figure(chart: Figure, caption: str) -> Html:
    """A chart. On a narrow screen it scrolls sideways before its text gets too small to read."""
    return picture(to_svg(chart), "svg+xml", caption, style=f"min-width: {chart.get_figwidth() * 66:.0f}px")


def table(cells: Sequence[Sequence[str]], caption: str, kind: str = "numbers") -> Html:
    """A table of `numbers` or of `words`, whose first row is its headings."""
    rows = ([element("td" if index else "th", cell) for cell in row] for index, row in enumerate(cells))
    body = element("table", *(element("tr", *row) for row in rows), **{"class": kind})
    return element("figure", group("scrolls", body), element("figcaption", caption))


def write_page(output: Output, title: str, blocks: Iterable[Html]) -> None:
    head = element(
        "head",
        element("meta", charset="utf-8"),
        element("meta", name="viewport", content="width=device-width, initial-scale=1"),
        element("meta", content=_POLICY, **{"http-equiv": "Content-Security-Policy"}),
        element("meta", name="generator", content=output.mark),
        element("title", title),
        element("style", Html(_CSS)),
    )
    page = element("html", head, element("body", element("h1", title), *blocks), lang="en")
    output.write(f"<!doctype html>\n{page}\n".encode(errors="xmlcharrefreplace"))
