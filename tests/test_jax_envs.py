"""JAX environments: what their rollouts hold, and runs on them from end to end."""

import functools
import runpy
import subprocess
import sys
import threading
import types
import unittest.mock
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import UNSCORED
from jax_envs import Clock, Cue, Mixed, NewClock
from shell import assert_same_tensors, cli, tensors

import surefoot
from surefoot.config import defaults
from surefoot.config.settings import Config
from surefoot.envs import jax_sources
from surefoot.envs.jax_env import JaxEnv
from surefoot.envs.jax_gymnasium import JaxAsGymnasium
from surefoot.errors import ConfigError, EnvError
from surefoot.policy.distributions import ActionHead
from surefoot.policy.network import Network
from surefoot.policy.player import Player
from surefoot.runs.checkpoints import read_latest
from surefoot.training.compiled import programs
from surefoot.training.compiled.ahead import Ahead
from surefoot.training.compiled.arena import Arena
from surefoot.training.compiled.collect import Terms
from surefoot.training.compiled.copies import Game
from surefoot.training.compiled.draws import Draws
from surefoot.training.compiled.faults import first_fault, is_sound
from surefoot.training.compiled.iteration import gather, learn
from surefoot.training.compiled.programs import compiled
from surefoot.training.compiled.trainer import CompiledTrainer, _is_brief
from surefoot.training.improvement import Learned
from surefoot.training.learner import Learner
from surefoot.training.threads import _threads

SMALL = {"num_envs": 8, "rollout_steps": 16, "minibatch_size": 64, "hidden": (8,), "optimizer": "adam"}
SMALL |= {"learning_rate": 0.02, "gamma": 0.5}
KEY = np.array([1, 2], np.uint32)
COMPILED = []  # by the run `trained`


@pytest.fixture(scope="module", autouse=True)
def _quick_to_compile():
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


def train(env=Cue, **settings):
    return surefoot.train(env, quiet=True, **SMALL | settings)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    def note(event, seconds, fun_name=None, **_):
        if event.endswith("backend_compile_duration"):
            COMPILED.append(fun_name)

    _threads().shutdown()  # the updates of an earlier run that failed may still be compiling
    _threads.cache_clear()
    jax.monitoring.register_event_duration_secs_listener(note)
    run = train("jax_envs:Cue", steps=2000, out=tmp_path_factory.mktemp("cue"))
    jax.monitoring.unregister_event_duration_listener(note)
    return run


class Collected(NamedTuple):
    after: Any
    rollout: Any
    tally: Any
    trainer: CompiledTrainer
    learner: Learner


@functools.partial(jax.jit, static_argnums=0)
def _collect(program, learned, copies, terms):
    return program.collect(learned, copies, Draws(KEY), terms)


def collected(env, steps=10**6, rows=16, **settings):
    """A first rollout, and what made it."""
    env = JaxEnv(env)
    config = defaults.resolve(SMALL | {"backend": "jax"} | settings, env.facts)
    learner = Learner(config, Network.create(config, env.facts))
    trainer, learned = CompiledTrainer(env, learner), Learned.of(learner.initial_state())
    results = _collect(trainer.program, learned, trainer.program.blank().copies, Terms(rows, steps, 0.0))
    return Collected(*jax.device_get(results), trainer, learner)


@pytest.mark.parametrize("kind", [Clock, NewClock])
@pytest.mark.parametrize(("fatal_step", "ending"), [(0, (5, 0, 1)), (3, (3, 1, 0)), (5, (5, 1, 0))])
def test_running_out_of_time_is_a_truncation_unless_the_episode_also_terminates(kind, fatal_step, ending):
    env, state = JaxEnv(kind(fatal_step=fatal_step)), {"": np.arange(5, dtype=np.int32)}
    step = jax.jit(jax.vmap(env.step, (None, 0, None, 0)))(KEY, state, 0, np.arange(5))
    row = int(np.argmax(np.asarray(step.terminated) | np.asarray(step.truncated)))
    assert (row + 1, np.asarray(step.terminated)[row], np.asarray(step.truncated)[row]) == ending


def test_a_reset_is_a_row_of_its_own_after_the_final_observation():
    _, rollout, tally, *_ = collected(Clock())
    assert rollout.observation["numbers"][1:9, 0, 0].tolist() == [0, 1, 2, 3, 4, 5, 0, 1]
    assert rollout.valid[:8, 0].tolist() == [0, 1, 1, 1, 1, 1, 0, 1]
    assert rollout.reward[:8, 0].tolist() == rollout.valid[:8, 0].tolist()
    assert rollout.first[:, 0].nonzero()[0].tolist() == [1, 7, 13]
    assert rollout.truncated[:, 0].nonzero()[0].tolist() == [5, 11]
    assert not rollout.terminated.any()
    assert set(tally.total[rollout.truncated]) == set(tally.length[rollout.truncated]) == {5}


def test_a_rollout_stops_at_the_budget_and_at_the_rows_in_use():
    assert collected(Clock(), steps=19).rollout.valid.sum(1)[:5].tolist() == [0, 8, 8, 3, 0]
    assert collected(Clock(), rows=4).rollout.valid.any(1).nonzero()[0].tolist() == [1, 2, 3]


def test_a_held_action_is_one_row_of_real_steps():
    _, rollout, tally, trainer, learner = collected(Clock(), steps=8 * 8 + 3, action_repeat=2, history=2)
    assert rollout.observation["numbers"][1:6, 0].tolist() == [[0, 0], [0, 2], [2, 4], [4, 5], [0, 0]]
    assert rollout.reward[:6, 0].tolist() == [0, 2, 2, 1, 0, 2]
    assert rollout.truncated[:, 0].nonzero()[0].tolist() == [3]
    assert tally.steps.sum(1)[:8].tolist() == [0, 16, 16, 8, 0, 16, 11, 0]
    played = Arena(trainer.program.game, 2).play(learner.initial_state().policy, np.arange(2), max_steps=3)
    assert played.returns.tolist() == played.lengths.tolist() == [3, 3]


def test_a_held_action_ends_where_the_mask_forbids_it():
    _, rollout, tally, *_ = collected(Mixed(), action_repeat=3)
    assert np.isfinite(rollout.reward).all() and set(tally.steps[rollout.valid]) == {1, 2}


def test_whole_episodes_start_at_the_first_row_and_are_padded():
    rollout = collected(Clock(), whole_episodes=True).rollout
    assert (rollout.valid == (np.arange(16) < 5)[:, None]).all()


def test_history_memory_masks_and_nested_spaces_are_as_the_host_has_them():
    after, rollout, _, _, learner = collected(Mixed(), history=2, memory="gru", memory_size=4)
    facts = JaxEnv(Mixed()).facts
    assert first_fault(facts, rollout, np.zeros((16, 8))) is None  # no action was forbidden or out of bounds
    assert rollout.observation["categories"][1:10, 0].tolist() == [
        [1, 1],
        *([n, n + 1] for n in range(1, 7)),
        [1, 1],
        [1, 2],
    ]
    assert rollout.observation["image0"][3, 0, 5, 5].tolist() == [2, 3]
    assert rollout.mask[1:3, 0].tolist() == [[1, 0, 1], [1, 1, 0]]
    player = Player(learner.network, 8)
    player.use(learner.initial_state().policy)
    for row in range(16):
        seen = {name: array[row + 1, ..., array.shape[-1] // 2 :] for name, array in rollout.observation.items()}
        player.observe(seen, rollout.valid[row], ~rollout.valid[row])
        player.decide(None)
    assert after.memory["shared"].any()
    np.testing.assert_allclose(after.memory["shared"], player.memory["shared"], atol=1e-5)


def test_nan_stops_a_run_naming_the_step():
    with pytest.raises(EnvError, match="copy 0, step 3 of its episode: the reward is nan"):
        train(Clock(bad_step=3), iterations=1, critic=False, layer_norm="none", hidden=(), **UNSCORED)


def test_an_observation_that_is_not_finite_is_a_fault():
    (_, rollout, tally, *_), facts = collected(Clock()), JaxEnv(Clock()).facts
    numbers = rollout.observation["numbers"].copy()
    numbers[3, 6] = np.inf
    spoilt, check = rollout._replace(observation={"numbers": numbers}), jax.jit(functools.partial(is_sound, facts))
    assert check(rollout) and not check(spoilt)
    assert "copy 6, step 2 of its episode: observation holds inf" in str(first_fault(facts, spoilt, tally.length))


def test_it_learns_and_spends_the_budget_exactly(trained):
    assert trained.agent.config.backend == "jax"
    assert (trained.steps, trained.summary["device"]) == (2000, "CPU")
    assert [surefoot.load(trained).act([cue]) for cue in (-0.6, 0.6)] == [0, 1]
    assert trained.metrics[-2]["info/right"] > 0.75 > trained.metrics[0]["info/right"]
    assert {episode["length"] for episode in trained.episodes} == {4, 5, 6, 7}
    assert sum(episode["length"] for episode in trained.episodes) > 2000 - 8 * 7
    assert 4 < trained.score <= 7


def test_the_other_commands_take_such_a_run(trained):
    score = surefoot.evaluate(trained.path, env="jax_envs:Cue", episodes=40, sample=True)
    assert score.mean > 0.75 * score.lengths.mean()
    assert cli("export", trained.path, "policy.onnx").code == 0
    assert "Give as env a Gymnasium environment" in cli("watch", trained.path, "--trust", "--video", "out.gif").err


def test_greedy_episodes_are_played_without_a_call_for_each_step(trained, monkeypatch):
    monkeypatch.delattr(JaxAsGymnasium, "step")
    score = surefoot.evaluate(trained.path, env="jax_envs:Cue", episodes=40, eval_max_steps=6)
    assert score.mean > 0.9 * score.lengths.mean()
    assert (score.episodes, set(score.lengths)) == (40, {4, 5, 6}) and 0 < score.cut <= (score.lengths == 6).sum()


def test_a_resumed_run_equals_an_unbroken_one_bit_for_bit():
    unbroken = train(iterations=8, out="unbroken", **UNSCORED)
    train(iterations=8, out="broken", callback=lambda each: each.metrics["iteration"] == 3 and each.stop(), **UNSCORED)
    assert tensors("broken")["carried/replayable"] == 3
    resumed = surefoot.resume("broken", env=Cue, quiet=True)
    assert_same_tensors(tensors("unbroken"), tensors("broken"))
    assert resumed.episodes == unbroken.episodes


@pytest.mark.parametrize(
    ("change", "kept"), [({}, True), ({"num_envs": 4}, False), ({"env_kwargs": {"level": 2}}, False)]
)
def test_episodes_begin_anew_only_if_resuming_changes_the_copies(trained, change, kept):
    config = Config(**dict(trained.agent.config) | change)
    learner = Learner(config, trained.agent.network)
    state = CompiledTrainer(JaxEnv(Cue()), learner).with_copies(learner.initial_state(), read_latest(trained.path))
    assert len(state.carried.copies.length) == config.num_envs
    assert state.carried.copies.length.any() == kept


def test_updates_that_compiled_beside_the_rollout_do_not_compile_again(trained):
    assert [COMPILED.count(f"jit({name})") for name in ("gather", "learn")] == [1, 2]


def test_other_numbers_and_an_equal_environment_compile_nothing(trained):
    both = compiled(gather, True, False), compiled(learn, True)
    before = [program._cache_size() for program in both]
    train(Cue(), steps=300, seed=5, gamma=0.9, learning_rate=1e-3, clip=0.1, reward_floor=3, noise_persistence=0.2)
    assert all(before) and [program._cache_size() for program in both] == before
    assert JaxEnv(Clock()) == JaxEnv(Clock()) != JaxEnv(Clock(fatal_step=2))


def test_an_iteration_is_begun_before_it_is_asked_for_and_dropped_if_it_never_is():
    begun, failing = [], threading.Event()

    def step(state):
        begun.append(state)
        if state == 2:
            failing.set()
            raise EnvError("at 2")
        return state + 1, f"from {state}"

    ahead = Ahead(step)
    assert [ahead(state, may_be_last=False) for state in (0, 1)] == [(1, "from 0"), (2, "from 1")]
    assert failing.wait(60)
    assert [ahead(state, may_be_last=state == 8) for state in (7, 8)] == [(8, "from 7"), (9, "from 8")]
    with pytest.raises(EnvError, match="at 2"):
        ahead(2, may_be_last=True)
    assert begun == [0, 1, 2, 7, 8, 2]


@pytest.mark.parametrize(("kind", "target", "brief"), [(Cue, 5, True), (Cue, None, False), (Mixed, 5, False)])
def test_only_a_small_task_with_a_target_trades_speed_for_compiling(kind, target, brief):
    env = JaxEnv(kind())
    config = defaults.resolve({"target": target}, env.facts)
    assert _is_brief(config, Game.create(env, Network.create(config, env.facts))) == brief


def test_options_that_xla_lacks_are_left_out(monkeypatch):
    assert programs._are_known(*(programs._ON_ONE_CPU | programs._HASTY).items())
    monkeypatch.setitem(programs._ON_ONE_CPU, "xla_cpu_from_another_version", True)
    assert compiled(lambda count, x: count * x, True)(2, 3) == 6


def test_other_runs_never_import_the_compiled_path():
    script = "import sys, surefoot.training.session; sys.exit('surefoot.training.compiled' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_the_example_passes_the_check():
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "docking.py"))["Docking"]
    report = surefoot.check(example, steps=300, quiet=True)
    assert (report.errors, report.warnings) == ([], [])
    assert "time limit 100" in report.facts["episodes"]


def faulty(**methods):
    return type("Faulty", (Clock,), methods)


class Proxy:
    def __getattr__(self, name):
        return getattr(Clock(), name)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (faulty(step_env=lambda *_: (jnp.zeros(1), 0, 0.0, False)), r"must return \(observation, state, reward, done"),
        (faulty(step_env=lambda *_: (jnp.zeros(2), 0, 0.0, False, {})), r"observation has shape \(2,\)"),
        (faulty(step_env=lambda *_: (jnp.zeros(1), 0, jnp.zeros(2), False, {})), "reward .* Return one value"),
        (faulty(step_env=lambda *_: (jnp.zeros(1), (0, 0), 0.0, False, {})), "differ in structure"),
        (faulty(step_env=lambda *_: (jnp.zeros(1), jnp.zeros(2), 0.0, False, {})), "Keep its shape fixed"),
        (faulty(reset_env=lambda *_: (jnp.zeros(1), "start")), "only arrays"),
        (faulty(is_late=lambda _, time, params: bool(time)), r"failed in step_env\(\)(.|\n)*TracerBoolConversion"),
        (faulty(action_space=lambda *_: 2), "2 is not a space"),
        (Proxy, "would bypass it"),
    ],
)
def test_a_faulty_environment_is_refused_with_the_cause(env, message):
    with pytest.raises(EnvError, match=message):
        train(env)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env": "CartPole-v1"}, "not a JAX environment"),
        ({"wrappers": [{"TimeLimit": {"max_episode_steps": 3}}]}, "has Gymnasium wrappers"),
        ({"eval_num_envs": 0}, "eval_num_envs=0"),
    ],
)
def test_the_backend_says_what_stands_in_its_way(settings, message):
    with pytest.raises(ConfigError, match=f"backend=jax cannot be used: .*{message}"):
        train(backend="jax", **settings)


def test_gymnax_ids_need_the_package_but_no_trust(monkeypatch):
    monkeypatch.setitem(sys.modules, "gymnax", None)
    with pytest.raises(EnvError, match="pip install gymnax"):
        train("gymnax:CartPole-v1")
    gymnax = types.SimpleNamespace(registered_envs=["CartPole-v1"], make=lambda _: (Cue(), Cue.default_params))
    monkeypatch.setitem(sys.modules, "gymnax", gymnax)
    with pytest.raises(EnvError, match="Did you mean CartPole-v1"):
        train("gymnax:Cartpole")
    run = train("gymnax:CartPole-v1", iterations=1, **UNSCORED)
    assert run.summary["threshold"] == 475
    assert surefoot.evaluate(run.path, episodes=2, env_kwargs={"max_steps_in_episode": 2}).lengths.tolist() == [2, 2]


def test_gymnax_loads_without_its_plotting_unless_it_needs_that_at_once(monkeypatch):
    monkeypatch.setattr(jax_sources, "_PLOTTING", ("easel", "easel.colors"))
    monkeypatch.syspath_prepend(".")
    Path("easel").mkdir()
    for name, code in {"__init__": "", "colors": "RED = 1", "brushes": ""}.items():
        Path(f"easel/{name}.py").write_text(code)
    for more, loaded in (("", False), ("import easel.brushes", True)):
        lines = ["from easel import colors", more, "registered_envs = ['A']", "make = lambda _: (colors, None)"]
        Path("gymnax.py").write_text("\n".join(lines))
        with unittest.mock.patch.dict(sys.modules):
            sys.modules.pop("gymnax", None)
            colors, _ = jax_sources.from_gymnax("A")
            assert ("easel" in sys.modules, colors.RED) == (loaded, 1)


def test_noise_drawn_in_a_program_has_the_hosts_distribution():
    head = ActionHead((False,), (2,))
    noise = np.asarray(jax.jit(lambda key, p: head.noise(Draws(key), (8, 20_000), np.log(2.0), p))(KEY, 0.7))
    continuous, choices = head.mode(noise + np.log([1, 0.2, 0.8], dtype=np.float32))
    assert (continuous[-1].mean(), continuous[-1].std()) == pytest.approx((0, 2), abs=0.05)
    assert choices[-1].mean() == pytest.approx(0.8, abs=0.01)
    for action in (continuous[..., 0], choices[..., 0]):
        assert np.corrcoef(action[-1], action[-2])[0, 1] == pytest.approx(0.7, abs=0.02)
        assert abs(np.corrcoef(action[-1, 1:], action[-1, :-1])[0, 1]) < 0.03


def test_each_epoch_in_a_program_deals_every_valid_sample_once_and_anew():
    deal = jax.jit(lambda valid: Draws(KEY).minibatches(valid, 16, 400))
    valid = np.arange(100) % 3 > 0
    order, count = jax.device_get(deal(valid))
    assert count == 400 * 5 and (order[count:] == -1).all()
    epochs = order[:count].reshape(400, -1)
    assert (np.sort(epochs)[:, -66:] == np.flatnonzero(valid)).all()
    assert set((order[:count] >= 0).sum(1)) == {13, 14}
    steps = np.argsort(epochs)[:, -66:] // 16
    together = (steps[:, :, None] == steps[:, None]).mean(0)[np.triu_indices(66, 1)]
    assert 0.1 < together.min() < together.max() < 0.28  # 0.19 by chance
    assert (np.asarray(deal(np.zeros(100, bool))[0]) == -1).all()
