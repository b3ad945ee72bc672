"""The manual's examples run, with their budgets cut, or at the least pass the checks that come before the work.

test_plugins.py and test_export.py run the Python of algorithms.md and deploying.md.
"""

import ast
import contextlib
import inspect
import re
import shlex
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from helpers import TINY, UNSCORED, tiny_run
from shell import cli

import surefoot
from surefoot.cli.flags import settings_of
from surefoot.cli.main import parse
from surefoot.config.other_names import OTHER_NAMES
from surefoot.config.settings import Config
from surefoot.studies.space import read_space

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]}
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)

RUNNABLE_PYTHON = ["README.md", "environments.md", "migrating.md", "runs.md", "settings.md"]
# These commands are only parsed, and their settings checked: they take seconds, or need what tests do not have.
ONLY_PARSED = re.compile(
    r"^(report|watch|record|imitate|explain) |--(ray|device|num-devices|start-from)\b"
    r"|ALE/|NoFrameskip|gymnax:|highway_env:|gymnasium_robotics:|popgym:"
)


def blocks(page, *languages):
    return [text for language, text in FENCED.findall(PAGES[page].read_text("utf-8")) if language in languages]


def commands(page):
    """The arguments of each `surefoot` command in a page's shell examples."""
    lines = "".join(blocks(page, "", "sh")).replace("\\\n", "")
    return [
        shlex.split(line, comments=True) for line in re.findall(r"(?:^|&& |^\w+=\S+ )surefoot ([^>\n]*)", lines, re.M)
    ]


class Accepted(BaseException):
    """Everything has been checked, and the work would begin."""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return tiny_run(out=tmp_path_factory.mktemp("manual") / "run")


@pytest.fixture
def reader(run, monkeypatch):
    """The files that the examples take for granted, and an end to each command where its training would begin."""

    def accept(*_, **__):
        raise Accepted

    for name in ("training.session.run_session", "studies.compare.carry_out", "studies.tune.Search"):
        monkeypatch.setattr(f"surefoot.{name}", accept)
    monkeypatch.setattr("surefoot.envs.fleet.choose_workers", lambda *_: 0)
    shutil.copytree(ROOT / "examples", "examples")
    Path("runs/tuned").mkdir(parents=True)
    for name in ("my_env.py", "sim.py"):
        Path(name).write_text("import gymnasium\ndef make(**_): return gymnasium.make('CartPole-v1')\n")
    for name in ("mine.yaml", "runs/tuned/winner.yaml"):
        Path(name).write_text("env: CartPole-v1\n")


@pytest.mark.parametrize(
    "arguments",
    [command for page in sorted(PAGES) for command in commands(page)],
    ids=lambda words: " ".join(words)[:70],
)
def test_a_command_is_accepted(arguments, run, reader):
    parsed = parse(arguments)
    Config(**{name: value for name, value in settings_of(parsed).items() if value is not None})
    if ONLY_PARSED.search(" ".join(arguments)):
        return
    if "run" in parsed:
        shutil.copytree(run, parsed.run)
    if "out" in parsed:
        shutil.rmtree(parsed.out, ignore_errors=True)
    with contextlib.suppress(Accepted):
        result = cli(*arguments, *["--steps", 100] * (parsed.command == "check"))
        assert result.code == 0, result.err


@pytest.mark.parametrize(
    "text", [text for page in sorted(PAGES) for text in blocks(page, "yaml")], ids=lambda t: t[:20]
)
def test_a_yaml_example_is_a_run_or_a_search_space(text, reader):
    Path("example.yaml").write_text(text, "utf-8")
    if ".." in text:
        assert read_space("example.yaml")
    else:
        with pytest.raises(Accepted):
            surefoot.train(config="example.yaml", quiet=True)


@pytest.mark.parametrize("page", RUNNABLE_PYTHON)
def test_python_examples_run(page, run, monkeypatch):
    train, resume, runs = surefoot.train, surefoot.resume, []

    def briefly(*arguments, **keywords):
        runs.append(train(*arguments, **keywords | TINY | UNSCORED | {"steps": 128}))
        return runs[-1]

    monkeypatch.setattr(surefoot, "train", briefly)
    monkeypatch.setattr(surefoot, "resume", lambda run, **keywords: resume(run, **keywords | {"steps": 192}))
    shutil.copytree(run, "runs/CartPole-v1-1")
    names = {"surefoot": surefoot, "np": np, "make_env": lambda: gym.make("CartPole-v1")}
    exec("\n".join(blocks(page, "python")), names)
    assert runs or "agent" in names, "The page has no example left to run."


@pytest.mark.parametrize("page", [page for page in sorted(PAGES) if blocks(page, "python")])
def test_python_examples_name_only_functions_and_keywords_that_exist(page):
    for node in ast.walk(ast.parse("\n".join(blocks(page, "python")))):
        if isinstance(node, ast.Call) and re.fullmatch(r"surefoot\.\w+", ast.unparse(node.func)):
            signature = inspect.signature(getattr(surefoot, node.func.attr))
            bound = signature.bind(*node.args, **{each.arg: each.value for each in node.keywords if each.arg})
            assert bound.kwargs.keys() <= signature.parameters.keys() | Config.model_fields.keys(), ast.unparse(node)


def anchors(path):
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", path.read_text("utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", sorted(PAGES))
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(
        r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", FENCED.sub("", PAGES[page].read_text("utf-8"))
    ):
        target = PAGES[page].parent / name if name else PAGES[page]
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{name}#{anchor}"


def test_the_readme_lists_every_page_and_its_picture_fetches_nothing():
    readme = PAGES["README.md"].read_text("utf-8")
    assert [path.name for path in ROOT.glob("docs/*.md") if f"(docs/{path.name})" not in readme] == []
    assert re.findall(r"\w+://[^\"]*", (ROOT / "docs/live.svg").read_text("utf-8")) == ["http://www.w3.org/2000/svg"]


def test_errors_and_the_manual_translate_other_libraries_names_alike():
    table = PAGES["migrating.md"].read_text("utf-8").partition("## Settings")[2].partition("###")[0]
    rows = [line.split("|") for line in table.splitlines() if "`" in line]
    listed = {name: row[3].strip(" `") for row in rows for name in re.findall(r"`(\w+)`", row[1] + row[2])}
    assert set(listed.values()) <= Config.model_fields.keys()
    assert {theirs: ours for theirs, ours in listed.items() if theirs != ours} == OTHER_NAMES
