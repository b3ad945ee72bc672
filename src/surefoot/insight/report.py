"""`report`: one page, or one image, about one or more runs."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from surefoot.insight import charts, progress, sections
from surefoot.insight.clip import NoClipError, record_clip
from surefoot.insight.history import History, find_runs, read_histories
from surefoot.insight.outputs import Output
from surefoot.insight.overlay import COLORS, color_runs
from surefoot.insight.pages import Html, element, figure, group, picture, section, write_page
from surefoot.training.playing import PLAY_SETTINGS, named_settings
from surefoot.training.view import View, choose_view

Place = str | os.PathLike[str]

_MOST_CLIPS = 3  # among more runs, only the best has one


def report(
    *runs: Place | Iterable[Place],
    out: Place | None = None,
    clip: bool = True,
    trust: bool = False,
    quiet: bool = False,
    **settings: Any,
) -> Path:
    """Write one HTML page that works offline, or if `out` ends in .png, the charts as an image. Return its path.

    Runs may be unfinished, and several are overlaid; a folder of runs stands for them all. By default the page is
    report.html: in the run's folder, or for several runs, here. Only the `clip` of the agent needs code of your own,
    which you name again (`env`, `env_kwargs`, `wrappers`, `encoder`) or `trust`; the page says so if it has none.
    """
    named, view = named_settings(settings, PLAY_SETTINGS, "report"), choose_view(quiet)
    found = find_runs([place for given in runs for place in _places(given)])
    default = (found[0].path if len(found) == 1 else Path()) / "report.html"
    output = Output.claim(default if out is None else out, "report", (".html", ".htm", ".png"))
    histories = read_histories(found)
    title = histories[0].name if len(histories) == 1 else f"{len(histories)} runs"
    if output.suffix == ".png":
        output.write(charts.to_png(_sheet(histories, title), output.mark))
    else:
        clips = [_clips(histories, named, trust, view)] if clip else []
        write_page(output, title, _blocks(histories, clips))
    view.say(f"The report is in {output.path}")
    return output.path


def _places(given: Any) -> Iterable[Any]:
    return given if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def _sheet(histories: list[History], title: str) -> Figure:
    panels = [panel for panels in progress.choose_panels(histories).values() for panel in panels]
    lines = sections.describe(histories[0]) if len(histories) == 1 else [title]
    if not panels:
        return progress.draw_words([line for history in histories for line in _fit(history)], "\n".join(lines))
    return progress.draw_all(panels, color_runs(histories), "\n".join(lines))


def _fit(history: History) -> list[str]:
    return [history.name, *(f"{words}: {value}" for words, value in sections.cloning_figures(history).items()), ""]


def _blocks(histories: list[History], clips: list[Html]) -> list[Html]:
    series, alone = color_runs(histories), len(histories) == 1
    drawn = [
        section(heading, group("grid", *(figure(progress.draw_one(panel, series), panel.caption) for panel in panels)))
        for heading, panels in progress.choose_panels(histories).items()
    ]
    findings, settings = sections.list_findings(histories), sections.list_settings(histories)
    cloning = sections.list_cloning(histories)
    if alone:
        return [element("p", " ".join(sections.describe(histories[0]))), findings, *cloning, *drawn, *clips, settings]
    overlaid = [element("div", sections.legend(series), *drawn)] if drawn else []
    body, listing = [findings, *cloning, *overlaid, *clips], section("Runs", sections.list_runs(series))
    return [listing, *body, settings] if len(histories) <= COLORS else [*body, listing, settings]


def _clips(histories: list[History], named: dict[str, Any], trust: bool, view: View) -> Html:
    shown = histories if len(histories) <= _MOST_CLIPS else [max(histories, key=lambda history: history.level)]
    pictures, reasons = [], []
    for history in shown:
        try:
            content, what = record_clip(history.run, named, trust)
            pictures.append(picture(content, "webp", f"The best policy of {history.name}: {what}."))
        except NoClipError as error:
            reasons.append(f"No clip of {history.name}: {charts.label(str(error), 600)}")
            view.say(reasons[-1])
    return section("The agent", group("grid", *pictures), *reasons)
