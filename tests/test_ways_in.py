import functools
import math
import sys
from pathlib import Path

import gymnasium as gym
import pytest
from envs_own import Walk
from helpers import TINY, tiny_run

import surefoot
from surefoot.envs.source import Source
from surefoot.errors import ConfigError, EnvError

FILE = """
import gymnasium as gym
from neighbor import PAY
from envs_own import Walk

class Mine(Walk):
    pass

def make(pay=PAY):
    return Mine(pay)

gym.register("FromFile-v0", Mine, kwargs={"pay": 4.0})
"""


@pytest.fixture
def user_file(monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path("my envs").mkdir()
    Path("my envs/neighbor.py").write_text("PAY = 3.0")
    Path("my envs/sim.py").write_text(FILE)
    yield "my envs/sim.py"
    gym.registry.pop("FromFile-v0", None)


def pay(run):
    """The reward of a step, which is the same in every episode."""
    (value,) = {episode["return"] / episode["length"] for episode in run.episodes}
    return value


@pytest.mark.parametrize("env", ["OwnWalk-v0", "OwnWalk", "envs_own:OwnWalk-v0", "envs_own:Walk", Walk])
def test_ids_references_and_callables_take_env_kwargs(env):
    assert pay(tiny_run(env, env_kwargs={"pay": 2})) == 2


@pytest.mark.parametrize(("name", "expected"), [("make", 3), ("FromFile-v0", 4)])
def test_a_file_works_in_workers_and_from_another_folder(user_file, name, expected, monkeypatch):
    run = tiny_run(f"{user_file}:{name}", workers=1)
    assert pay(run) == expected
    path = run.path.resolve()
    monkeypatch.chdir("my envs")
    assert surefoot.load(path, trust=True).make_env().unwrapped.pay == expected


def test_a_module_is_found_in_the_working_directory(monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path("nearby_sim.py").write_text("from envs_own import Walk\nmake = lambda: Walk(5)")
    assert Source("nearby_sim:make").make().pay == 5


def test_wrappers_apply_innermost_first_by_name_reference_or_callable():
    wrappers = [
        lambda env: gym.wrappers.TransformReward(env, lambda reward: 10 * reward),
        {"ClipReward": {"max_reward": 4}},
        {"gymnasium.wrappers:TimeLimit": {"max_episode_steps": 2}},
    ]
    run = tiny_run(Walk, wrappers=wrappers)
    assert {(episode["return"], episode["length"]) for episode in run.episodes} == {(8, 2)}
    assert run.agent.facts.time_limit == 2


def test_an_instance_is_the_only_copy_and_stays_open():
    env = Walk()
    run = surefoot.train(env, steps=40, rollout_steps=16, hidden=TINY["hidden"], score_episodes=3, quiet=True)
    assert run.agent.config.num_envs == 1 and 3 <= run.score <= 6
    assert env.steps > 40 and not env.closed


def counted():
    made = []

    def make(index):
        assert not any(env.index == index and not env.closed for env in made), "the port is taken"
        made.append(Walk(index=index))
        return made[-1]

    return make, made


def test_one_env_means_one_copy_evaluation_included():
    make, made = counted()
    run = tiny_run(make, num_envs=1, workers="auto", steps=40, eval_every=16, score_episodes=3)
    assert 3 <= run.score <= 6
    assert [(env.index, env.closed) for env in made] == [(0, True)]


def test_open_copies_have_different_indices_and_take_exactly_the_budget():
    make, made = counted()
    tiny_run(make, steps=101, eval_num_envs=2, eval_every=50)
    assert [env.index for env in made[-6:]] == [0, 1, 2, 3, 4, 5]
    assert sum(env.steps for env in made[-6:-2]) == 101
    assert all(env.closed for env in made)


def test_an_index_that_means_something_else_is_left_alone():
    assert Source(lambda index="DAX": Walk(index=index)).make(3).index == "DAX"
    assert Source(functools.partial(Walk, index=7)).make(3).index == 7
    assert Source(Walk, {"index": 7}).make(3).index == 7


def test_an_episode_that_never_ends_cannot_hang_evaluation():
    run = tiny_run(lambda: Walk(length=math.inf), eval_every=64, eval_episodes=2, score_episodes=2, eval_max_steps=50)
    assert run.score == 50
    score = surefoot.evaluate(tiny_run(lambda: Walk(length=math.inf)), episodes=1, workers=0)
    assert (score.cut, score.mean) == (1, surefoot.Config().eval_max_steps)


def test_eval_env_is_where_the_score_comes_from():
    assert tiny_run(Walk, eval_env=lambda: Walk(pay=7, length=2), score_episodes=3).score == 14


def test_a_callback_sees_metrics_calls_methods_and_stops_the_run():
    seen = []

    def curriculum(iteration):
        seen.append(iteration.metrics["steps"])
        assert iteration.call("set_pay", pay=2) == [None] * 4
        if len(seen) == 3:
            iteration.stop()

    run = tiny_run(Walk, iterations=50, callback=curriculum)
    assert seen == [row["steps"] for row in run.metrics] and len(seen) == 3
    assert run.summary["stopped_by"] == "callback"
    assert [row["return"] / row["length"] for row in run.metrics[::2]] == [1, 2]


def test_numbers_in_the_last_info_are_logged():
    row = tiny_run(Walk).metrics[0]
    assert {name: row[name] for name in row if name.startswith("info/")} == {"info/is_success": 1, "info/distance": 2.5}


def no_licence():
    raise OSError("no licence")


@pytest.mark.parametrize(
    ("env", "settings", "error", "message"),
    [
        ("CartPol-v1", {}, EnvError, "Did you mean CartPole-v1"),
        ("highway-v0", {}, EnvError, "as in package:highway-v0"),
        (lambda: type("DummyVecEnv", (), {"env_method": None})(), {}, EnvError, "function that makes one copy"),
        ("envs_own:Wlak", {}, EnvError, "Did you mean Walk"),
        ("no_such_module:make", {}, ConfigError, "Cannot import 'no_such_module'"),
        ("missing.py:make", {}, ConfigError, "There is no file"),
        ("broken.py:make", {}, ConfigError, r"ZeroDivisionError.*line 2 of .*broken.py"),
        (no_licence, {}, EnvError, r"(?s)test_ways_in.py.*OSError: no licence"),
        (lambda: None, {}, EnvError, "gave a NoneType, not a gymnasium.Env"),
        (gym.Env, {}, EnvError, "has no observation_space"),
        (functools.cache(lambda: Walk()), {}, EnvError, "same object each time"),
        (Walk, {"env_kwargs": {"pya": 1}}, ConfigError, "env_kwargs do not fit.*pya"),
        (Walk(), {"env_kwargs": {"pay": 1}}, ConfigError, "already made"),
        (Walk(), {}, ConfigError, "num_envs=4 does not fit"),
        (Walk, {"wrappers": ["TimeLimt"]}, ConfigError, "Did you mean TimeLimit"),
        (Walk, {"wrappers": [3]}, ConfigError, "not a wrapper"),
    ],
)
def test_a_wrong_way_in_gets_its_cause_and_leaves_no_run(env, settings, error, message, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path("broken.py").write_text("import math\n1 / 0")
    with pytest.raises(error, match=message):
        tiny_run(env, **settings)
    assert not Path("runs").exists()
