"""Reports: what they draw and say, on runs in any state, and in a real browser."""

import base64
import html
import io
import json
import os
import re
import shutil
import subprocess
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pytest
from helpers import tiny_run
from PIL import Image
from shell import cli, column, contents
from test_watch import Drawn, Walk, bar, drawing

import surefoot
from surefoot.config.files import read_config, to_yaml
from surefoot.insight import clip, progress, sections
from surefoot.insight.history import find_runs, read_histories
from surefoot.insight.overlay import FAINT, color_runs, median_line
from surefoot.runs import checkpoints

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
HOSTILE = "_<img src=x onerror=alert(1)>\"'&$\\frac$ 中文"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reported") / "run"
    return tiny_run(Drawn, out=folder, iterations=3, eval_every=100, score_episodes=4, clip=0.3)


@pytest.fixture
def few_charts(monkeypatch):
    """Drawing takes most of a report's time."""
    monkeypatch.setattr(progress, "choose_panels", lambda histories: {"Results": [progress.Panel("kl", "KL", "")]})


def synthesize(folder, like, iterations, ceiling=200.0, **settings):
    """An unfinished run with the metrics of `like` under heavy noise, whose return rises towards `ceiling`."""
    folder, rng = Path(folder), np.random.default_rng(settings.get("seed", 0))
    folder.mkdir(parents=True)
    (folder / "config.yaml").write_text(to_yaml(read_config(like.path / "config.yaml") | settings), encoding="utf-8")
    count = np.arange(1, iterations + 1)
    columns = {name: value * rng.uniform(0.5, 1.5, iterations) for name, value in like.metrics[-1].items()}
    columns |= {"iteration": count, "steps": 1024 * count, "seconds": count / 10, "episodes": np.full(iterations, 2)}
    columns["return"] = ceiling * count / iterations + rng.normal(0, 20, iterations)
    line = (
        "{" + ", ".join(f'"{name}": %{"d" if of.dtype.kind == "i" else ".7g"}' for name, of in columns.items()) + "}\n"
    )
    rows = zip(*(values.tolist() for values in columns.values()), strict=True)
    (folder / "metrics.jsonl").write_text("".join(line % row for row in rows))
    episodes = (f"{1024 * at},0,{total:.9g},500\n" * 2 for at, total in enumerate(columns["return"].tolist(), 1))
    (folder / "episodes.csv").write_text("steps,copy,return,length\n" + "".join(episodes))
    return folder


def with_rows(folder, like, rows):
    synthesize(folder, like, 1)
    Path(folder, "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder


def histories(*places):
    return read_histories(find_runs(places))


def charts_of(*places):
    """The panels of the one figure, by their titles."""
    read = histories(*places)
    panels = [panel for panels in progress.choose_panels(read).values() for panel in panels]
    return {axes.get_title("left"): axes for axes in progress.draw_all(panels, color_runs(read), "").axes}


def text_of(page):
    page = page.read_text(encoding="utf-8") if isinstance(page, Path) else page
    return html.unescape(re.sub(r"(<[^>]*>)+", " ", page))


def test_each_chart_draws_its_own_metric(run):
    drawn, rows = charts_of(run), run.metrics
    for title, name in {
        "Evaluation return": "eval_return", "Episode length": "length", "Actor loss": "actor_loss",
        "Critic loss": "critic_loss", "Total loss": "loss", "Mean advantage": "advantage", "KL of an update": "kl",
        "Clip fraction": "clip_fraction", "Entropy": "entropy", "Explained variance": "explained_variance",
        "Learning rate": "learning_rate", "Training return": "return", "distance": "info/distance",
    }.items():  # fmt: skip
        expected = [(row["steps"], row[name]) for row in rows if name in row]
        np.testing.assert_allclose(drawn[title].lines[0].get_xydata(), expected, err_msg=title)
    assert drawn["Return over time"].lines[0].get_xdata().tolist() == [row["seconds"] for row in rows]
    spent = [bar.get_width() for bar in drawn["Where the time went"].patches]
    assert spent[2] == pytest.approx(rows[1]["update_seconds"] + rows[2]["update_seconds"])
    assert sum(spent) == pytest.approx(run.seconds)


def test_the_moving_average_is_over_the_latest_32_episodes(run):
    ends = [(1, 8, 10), (2, 0, None), (3, 8, 20), (4, 24, 40), (5, 4, 0), (6, 64, 7)]
    rows = [{"steps": steps, "seconds": 1, "episodes": count, "return": mean} for steps, count, mean in ends]
    curve = histories(with_rows("run", run, rows))[0].curves["return"]
    assert curve.steps.tolist() == [1, 3, 4, 5, 6]
    assert curve.mean.tolist() == [10, 15, (8 * 20 + 24 * 40) / 32, (4 * 20 + 24 * 40) / 32, 7]


def test_a_spike_in_a_long_run_is_still_seen(run):
    rows = [{"steps": step, "seconds": step, "kl": 9 if step == 777 else 1} for step in range(1, 2001)]
    curve = histories(with_rows("run", run, rows))[0].curves["kl"]
    assert (len(curve.mean), curve.high.max(), curve.low.max(), curve.mean.max()) == (400, 9, 1, 13 / 5)


def test_only_settings_that_were_chosen_count_as_changed(run):
    assert {name: tuple(change) for name, change in histories(run)[0].changes.items()} == {
        "num_envs": (4, 32), "workers": (0, "auto"), "eval_every": (100, "auto"), "score_episodes": (4, "auto"),
        "rollout_steps": (16, 256), "clip": (0.3, 0.2), "hidden": ([16], [64, 64]),
    }  # fmt: skip


def test_a_run_with_no_critic_and_no_finished_episode():
    run = tiny_run(Walk, env_kwargs={"length": 10**6}, algorithm="reinforce")
    drawn = charts_of(run)
    assert not {"Critic loss", "Explained variance"} & drawn.keys() and drawn["Reward per step"].lines
    assert [text.get_text() for text in drawn["Training return"].texts] == ["No episode has ended"]
    assert not {"critic", "advantage", "objective"} & histories(run)[0].changes.keys()


def test_a_run_with_no_rows_has_charts_that_say_so(run):
    drawn = charts_of(with_rows("run", run, []))
    assert [text.get_text() for text in drawn["Evaluation return"].texts] == ["No evaluation"]


def test_a_run_that_is_going_on_and_one_that_has_only_begun(few_charts):
    pages = []
    tiny_run(out="run", callback=lambda _: pages.append(text_of(surefoot.report("run", clip=False, quiet=True))))
    assert all(
        f"Unfinished after {steps} steps" in page for steps, page in zip(column("run", "steps"), pages, strict=True)
    )
    assert "Finished after" in text_of(surefoot.report("run", clip=False, quiet=True))
    Path("begun").mkdir()
    shutil.copy("run/config.yaml", "begun")
    Path("begun/metrics.jsonl").write_text('{"iteration": 1, "ste')
    page = text_of(surefoot.report("begun", quiet=True))
    assert "Unfinished after 0 steps" in page and "No clip of begun: begun holds no checkpoint" in page


def test_a_clone_shows_its_cloning_in_place_of_empty_charts(run):
    demonstrations = surefoot.record(lambda _: 1, "ones.npz", env=Walk, env_kwargs={"length": 5}, episodes=10)
    settings = {"hidden": (16,), "num_envs": 4, "workers": 0, "score_episodes": 2}
    clone = surefoot.imitate(Walk, demonstrations, epochs=2, out="clone", quiet=True, **settings)
    page = surefoot.report(clone, clip=False, quiet=True)
    text, accuracy = text_of(page), clone.summary["imitation"]["accuracy"]
    assert "A clone on envs_own:Walk, from ones.npz" in text and "0 steps" not in text.partition("Cloning")[0]
    assert "steps demonstrated 50 " in text and f"choices that match {accuracy:.1%}" in text
    assert "<img" not in page.read_text(encoding="utf-8")
    assert Image.open(surefoot.report(clone, out="clone.png", quiet=True)).height < 800
    assert "Training return" in charts_of(clone, run)
    surefoot.resume(clone, env=Walk, iterations=1, quiet=True)
    (resumed,) = histories("clone")
    assert sections.describe(resumed)[0].startswith("PPO from a clone on") and sections.list_cloning([resumed])


def test_the_doctors_findings_are_there_with_their_flags(run):
    rows = [run.metrics[0] | {"steps": 64 * count, "kl": 2.0, "clip_fraction": 0.9} for count in range(1, 41)]
    read = histories(with_rows("wild", run, rows), with_rows("wilder", run, rows), run)
    finding, said = surefoot.doctor("wild")[0], text_of(sections.list_findings(read))
    assert finding.flags and said.count(finding.problem) == 1 and "wilder." in said
    assert all(part in said for part in (finding.evidence, finding.advice, " ".join(finding.flags)))


def test_many_runs_share_colors_by_seed_and_the_worst_turn_gray(run):
    for variant, seed in np.ndindex(8, 2):
        synthesize(f"study/v{variant}/{seed}", run, 3, ceiling=1000 * variant, seed=seed, epochs=variant + 5)
        Path(f"study/v{variant}/{seed}/metrics.jsonl").write_text(json.dumps({"steps": 1, "return": variant}) + "\n")
    read = histories("study", "study/v0/0")
    series = color_runs(read)
    assert [each.name for each in series] == [f"v{variant}/0 and 1 more seed" for variant in range(7, 1, -1)] + [
        "4 runs that rank lower"
    ]
    assert len({each.color for each in series}) == 7 and series[-1].color == FAINT
    assert [len(each.runs) for each in color_runs(read[:7])] == [1] * 7
    settings = text_of(sections.list_settings(read))
    assert "clip 0.3 0.2" in settings and "v3/0 and 1 more seed 0, 1 epochs=8" in settings


def test_a_median_ends_where_most_seeds_have():
    x, y = median_line([(np.array([0, end]), np.array([level] * 2)) for end, level in [(10, 1), (20, 2), (79, 9)]])
    assert x[-1] == 20 and y.tolist() == [2] * 11 + [5.5] * 10


def test_the_clip_shows_the_episode_and_stays_small(run, monkeypatch):
    content, what = clip.record_clip(run, {}, False)
    with Image.open(io.BytesIO(content)) as image:
        assert (image.n_frames, what) == (6, "an episode of 5 steps, with a return of 5")
        image.seek(5)
        assert abs(np.array(image.convert("RGB"), int) - bar(5)).mean() < 5
    monkeypatch.setattr(clip, "MOST_BYTES", 100_000)
    noisy = drawing(Walk, lambda self: self.np_random.integers(256, size=(40, 160, 3), dtype=np.uint8))
    content, what = clip.record_clip(run, {"env": noisy, "env_kwargs": {"length": 10**9}}, False)
    assert 50_000 < len(content) <= 100_000 and what.startswith("the first")


@pytest.mark.parametrize(
    ("named", "reason"), [({"env": Walk}, "cannot draw itself"), ({"env_kwargs": {"breaks_at": 2}}, "the brush broke")]
)
def test_a_clip_that_fails_is_one_line(run, named, reason):
    with pytest.raises(clip.NoClipError, match=rf"\A[^\n]*{reason}[^\n]*\Z"):
        clip.record_clip(run, named, False)


def test_the_runs_code_is_imported_only_on_trust(run, few_charts):
    Path("theirs.py").write_text("open('imported', 'w').close()\nfrom test_watch import Drawn")
    tiny_run("theirs.py:Drawn", out="run")
    Path("imported").unlink()
    shutil.copy("theirs.py", "fresh.py")  # which this process has not imported
    for path in Path("run").glob("*.safetensors"):
        saved = checkpoints.read(path)
        checkpoints.write(path, saved.tensors, saved.settings | {"env": "fresh.py:Drawn"}, saved.facts, saved.notes)
    named = dict.fromkeys(("env", "eval_env", "encoder", "objective", "advantage"), "fresh.py:Drawn")
    Path("run/config.yaml").write_text(json.dumps(named | {"wrappers": ["fresh.py:Drawn"]}))
    before = contents("run")
    assert cli("report", "run").code == 0 and not Path("imported").exists()
    assert "surefoot report run --trust" in text_of(Path("run/report.html"))
    assert cli("report", "run", "--trust", "--no-clip").code == 0 and not Path("imported").exists()
    assert cli("report", "run", "--trust").code == 0 and Path("imported").exists()
    after = contents("run")
    assert b"data:image/webp" in after.pop("report.html") and after == before


def test_a_png_replaces_only_its_own_kind(run, few_charts):
    for _ in range(2):
        with Image.open(surefoot.report([run, run.path], out="new/charts.png", quiet=True)) as image:
            assert (0, 0x72, 0xB2) in {color for _, color in image.convert("RGB").getcolors(10**6)}
    Image.new("RGB", (1, 1)).save("mine.png")
    assert "never overwrites" in cli("report", run.path, "--out", "mine.png").err


@pytest.mark.parametrize(
    ("arguments", "damage", "message"),
    [
        (["nowhere"], {}, "nowhere does not exist"),
        (["empty"], {}, "holds no run"),
        (["run/config.yaml"], {}, "no run to report on"),
        (["run", "--out", "run/config.yaml"], {}, "ends in .html"),
        (["run"], {"metrics.jsonl": "{\n"}, "metrics.jsonl is missing or damaged"),
        (["run"], {"metrics.jsonl": "[1]\n"}, "metrics.jsonl is damaged"),
        (["run"], {"metrics.jsonl": '{"kl": "high"}\n'}, "metrics.jsonl is damaged"),
        (["run"], {"summary.json": '{"score": "<b>"}'}, "summary.json is damaged"),
        (["run"], {"config.yaml": "gamma: 7"}, "gamma cannot be 7"),
    ],
)
def test_bad_input_names_the_cause(run, arguments, damage, message):
    Path("empty").mkdir()
    shutil.copytree(run, "run")
    for name, text in damage.items():
        Path("run", name).write_text(text)
    result = cli("report", *arguments)
    assert result.code and message in result.err and not list(Path().rglob("*.html"))


def test_a_report_of_100000_iterations_is_small(run):
    page = surefoot.report(synthesize("long", run, 100_000), clip=False, quiet=True)
    assert page.stat().st_size < 2_000_000 and "102,400,000 steps" in text_of(page)


def look_in_browser(page, width):
    """What Chromium makes of a page at this width. The page allows no script, so one that frames it asks."""
    Path("frame.html").write_text(f"""<meta charset=utf-8><iframe src="{page}" width={width}></iframe><script>
        onload = () => {{
            const page = frames[0].document, all = [...page.querySelectorAll("*")];
            document.body.textContent = btoa(encodeURIComponent(JSON.stringify({{
                text: page.body.innerText, tags: all.map(each => each.localName),
                attributes: all.flatMap(each => each.getAttributeNames()),
                images: [...page.images].map(image => [image.src.split(";")[0], image.naturalWidth, image.width]),
                overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
            }})));
        }}</script>""")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    flags += " --disable-component-update --allow-file-access-from-files --dump-dom"
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [
        CHROMIUM,
        *flags.split(),
        f"--user-data-dir={Path.cwd() / 'profile'}",
        Path("frame.html").absolute().as_uri(),
    ]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    return json.loads(unquote(base64.b64decode(re.search(r"<body>(.*)</body>", dom, re.S)[1])))


@pytest.mark.skipif(not CHROMIUM or os.name == "nt", reason="needs Chromium, and any character in a file's name")
def test_in_a_browser_on_a_phone_names_stay_text_and_every_image_loads(run):
    shutil.copytree(run, "plain")
    script = "</td><script>alert(2)</script>" + "x" * 200
    synthesize(HOSTILE, run, 1, env=script, env_kwargs={script: "\x1b[2J"})
    Path(HOSTILE, "metrics.jsonl").write_text(json.dumps(run.metrics[0] | {f"info/{script}$^$\ud800": 1}) + "\n")
    seen = look_in_browser(surefoot.report("plain", HOSTILE, trust=True, quiet=True), 375)
    assert HOSTILE in seen["text"] and "PPO on </td><script>" in seen["text"] and "\x1b" not in seen["text"]
    assert "script" not in seen["tags"] and not [name for name in seen["attributes"] if name.startswith("on")]
    kinds, natural, shown = zip(*seen["images"], strict=True)
    assert kinds == ("data:image/svg+xml",) * 18 + ("data:image/webp",)
    assert min(natural) > 0 and min(shown[:-1]) > 300 and seen["overflow"] == 0
