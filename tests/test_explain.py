"""The page that teaches the method: its figures say what its prose claims."""

import re
from pathlib import Path

import numpy as np
import pytest

import surefoot
from surefoot.errors import RunError
from surefoot.insight import corridor, lessons, pages
from surefoot.insight.outputs import Output


def test_the_best_policy_on_the_corridor_is_worth_35():
    right = np.arange(corridor.CELLS) < 4
    assert corridor.exact_values(np.stack([~right, right], axis=-1))[0, 3:6].tolist() == [35, 35, 35]


def test_the_surrogate_touches_the_true_return_and_misses_the_cliff():
    true, surrogate, clipped = corridor.along_a_line(np.array([-0.01, 0, 0.01, 0.75, 3]))
    assert surrogate[1] == pytest.approx(true[1], abs=1e-3)
    assert surrogate[2] - surrogate[0] == pytest.approx(true[2] - true[0], rel=0.01)
    assert true[4] < true[1] / 2 and surrogate[4] > 35
    assert clipped[4] <= clipped[3] <= surrogate[3]


def test_one_round_turns_the_policy_away_from_the_left_end():
    played = corridor.one_round()
    assert (played.after[:4] > played.before[:4]).all()


def test_the_weights_of_gae_are_those_of_its_formula():
    of_rewards, of_values = lessons.gae_weights(0.8, 30)
    decay = (0.99 * 0.8) ** np.arange(31)
    assert of_rewards == pytest.approx(decay, abs=1e-6)
    assert of_values == pytest.approx([-1, *(0.99 * 0.2 * decay[:-1])], abs=1e-6)


def test_importance_weights_have_the_variance_that_the_figure_calls_exact():
    kl, ratios = lessons.importance_weights(np.array([0.1, 0.5]), 100_000)
    assert kl == pytest.approx([0.005, 0.125], rel=1e-3)
    assert ratios.var(axis=-1) == pytest.approx(np.expm1(2 * kl), rel=0.05)


def test_text_on_a_page_is_never_markup():
    name = '"><script>alert(1)</script>'
    blocks = [pages.section(name, name, pages.table([[name], [name]], name), pages.element("img", alt=name))]
    pages.write_page(Output(Path("page.html"), "mark"), name, blocks)
    page = Path("page.html").read_text()
    assert "<script" not in page and page.count("&quot;&gt;&lt;script&gt;") == 8


def test_another_file_is_not_overwritten():
    Path("explain.html").write_text("mine")
    with pytest.raises(RunError, match="never overwrites"):
        surefoot.explain()
    assert Path("explain.html").read_text() == "mine"


def test_the_page_holds_every_figure_and_needs_nothing_else():
    page = surefoot.explain("new/page.html", seeds=1, quiet=True).read_text(encoding="utf-8")
    assert re.findall(r'(?:src|href)="([^;"]*)', page) == ["data:image/svg+xml"] * 6
    scores = re.findall(r"<td>(REINFORCE|TRPO|PPO)</td><td>([\d.]+)</td>", page)
    assert [name for name, score in scores if float(score) >= 34] == ["REINFORCE", "TRPO", "PPO"]
    assert [path.name for path in Path().rglob("*")] == ["new", "page.html"]
