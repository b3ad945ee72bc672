"""Cloning from demonstrations."""

import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from envs_own import Gates, Sampler, Spot, Walk
from gymnasium import spaces
from helpers import UNSCORED
from probes import Cue, Probe, Steady
from shell import assert_same_tensors, cli, tensors

import surefoot
from surefoot.envs.probe import Facts, inspect_env
from surefoot.errors import ConfigError
from surefoot.imitation import files, fitting, lessons
from surefoot.imitation.checks import checked
from surefoot.imitation.demonstrations import Demonstrations


@pytest.fixture(autouse=True)
def _less_patience(monkeypatch):
    monkeypatch.setattr(fitting, "_PATIENCE_UPDATES", 20)


def imitate(env, demonstrations, **settings):
    return surefoot.imitate(env, demonstrations, quiet=True, **{"hidden": (16,), "workers": 0} | UNSCORED | settings)


def coin_log(steps=200):
    """What someone might write by hand: a table of floats."""
    coins = np.random.default_rng(0).integers(2, size=steps).astype(float)
    ends = (np.arange(steps) % 4 == 3).astype(float)
    return {"observations": np.stack([coins, np.full(steps, 0.1)], axis=1), "actions": coins, "terminated": ends}


def test_a_clone_is_an_ordinary_run():
    np.savez("log.npz", **coin_log())
    flags = ["--hidden", 16, "--num-envs", 4, "--workers", 0]
    result = cli("imitate", "probes:Cue", "log.npz", "--out", "run", "--epochs", 50, *flags)
    assert result.code == 0 and "100.0% of the choices match" in result.err, result.err
    run = surefoot.Run("run")
    assert (run.steps, run.score, run.summary["imitation"]["held_out_episodes"]) == (0, 4, 5)
    assert json.loads(cli("eval", "run", "--trust", "--json", "--episodes", 4).out)["mean"] == 4
    assert cli("report", "run", "--no-clip").code == cli("doctor", "run").code == 0

    imitate(Cue, "log.npz", config="run/config.yaml", out="again", epochs=50)
    assert_same_tensors(tensors("run"), tensors("again"))

    resumed = surefoot.resume("run", env=Cue, steps=128, rollout_steps=16, quiet=True)
    assert (resumed.steps, resumed.score) == (128, 4)
    assert [row["iteration"] for row in resumed.metrics][:3] == [0, 1, 2]


def test_a_clone_of_a_sure_demonstrator_still_explores():
    agent = imitate(Cue, coin_log()).agent
    heads = np.tile([1.0, 0.1], (4000, 1))
    agent.reset(seed=0)
    strayed = [(agent.act(heads - [1 - coin, 0], sample=True) != coin).mean() for coin in (0, 1)]
    assert 0.08 < np.mean(strayed) < 0.14 and agent.act(heads).all()


def test_held_out_episodes_stop_the_learning_of_noise():
    rng = np.random.default_rng(0)
    noise = coin_log() | {"observations": rng.normal(size=(200, 2))}
    stopped, unstopped = (imitate(Cue, noise, holdout=share).summary["imitation"] for share in (0.5, 0))
    assert stopped["epochs"] < unstopped["epochs"] and stopped["loss"] > 0.6
    training, held_out = fitting.split(np.full(20, 5), 0.1, rng)
    assert len(held_out) == 2 and sorted([*training, *held_out]) == list(range(20))


@pytest.mark.parametrize(("terminates", "values"), [(True, [4.095, 1]), (False, [10, 10])])
def test_the_critic_learns_returns_that_go_on_after_a_truncation(terminates, values):
    def make():
        return Steady(terminates=terminates, clock=True)

    agent = imitate(make, surefoot.record(lambda _: 0, env=make, episodes=40), gamma=0.9).agent
    assert agent.value(np.array([[0.0, 1], [4, 1]])) == pytest.approx(values, abs=0.25)


class Recall(Probe):
    """Shows a coin at first, and pays for naming it at each of six steps."""

    def observe(self):
        if self.time == 0:
            self.coin = self.np_random.integers(2)
        return np.array([0.0 if self.time else 2.0 * self.coin - 1, 0])

    def outcome(self, action):
        return float(action == self.coin), self.time == 6, False


@pytest.mark.parametrize("settings", [{"history": 6}, {"memory": "gru", "memory_size": 8, "sequence_length": 4}])
def test_history_and_memory_recall_what_the_demonstrator_knew(settings, monkeypatch):
    monkeypatch.setattr(lessons, "_MOST_SURVEYED", 8)  # so that memory must cross from one piece to the next
    recording = surefoot.record(lambda _, env: env.coin, env=Recall, episodes=30)
    data = {name: array for name, array in np.load(recording).items() if name != "rewards"}
    run = imitate(Recall, data, learning_rate=0.01, **settings)
    assert run.summary["imitation"]["accuracy"] == 1
    assert surefoot.evaluate(run, episodes=16).mean == 6


def test_continuous_actions_of_any_range_are_cloned_in_their_own_units():
    low, high = np.array([300, -np.inf], np.float32), np.array([500, np.inf], np.float32)
    env = Sampler(spaces.Discrete(2, start=5), spaces.Tuple([spaces.Box(low, high), spaces.Box(-3, 3, (), np.int32)]))
    wanted = {5: ([350, 1000], -3), 6: ([500, 3000], 2)}
    recording = surefoot.record(lambda seen: wanted[seen], env=env, episodes=30)
    agent = imitate(env, recording, distribution="squashed", critic=False, learning_rate=0.02, log_std_max=9).agent
    for seen, (numbers, whole) in wanted.items():
        assert agent.act(seen)[0] == pytest.approx(numbers, rel=0.02) and agent.act(seen)[1] == whole
    assert 100 < np.std([agent.act(5, sample=True)[0][1] for _ in range(50)]) < 1000


def test_images_are_cloned_a_piece_at_a_time(monkeypatch):
    monkeypatch.setattr(lessons, "_MOST_INPUTS", 1)
    monkeypatch.setattr(fitting, "_ROUND_STEPS", 150)
    recording = surefoot.record(lambda _, env: env.answer, env=Spot, episodes=300)
    assert surefoot.evaluate(imitate(Spot, recording, minibatch_size=32), episodes=32).mean > 0.9


def first_allowed(_, env):
    return {"gate": env.allowed[0].argmax() - 1, "rest": ([2.5], [env.allowed[1].argmax(), env.allowed[2].argmax()])}


def test_what_a_mask_forces_is_not_learned_as_a_preference():
    run = imitate(Gates, surefoot.record(first_allowed, env=Gates, episodes=40), critic=False, epochs=40)
    assert run.summary["imitation"]["loss"] < np.log(3)  # what guessing the first choice alone would cost


def test_masks_come_from_the_observation_if_it_holds_them():
    facts = inspect_env(env := Gates("observation"))
    data = dict(np.load(surefoot.record(first_allowed, env=env, episodes=2)))
    masks = data.pop("masks")
    demonstrations = Demonstrations.of(checked(data, facts), facts)
    np.testing.assert_array_equal(demonstrations.mask[demonstrations.valid], masks)
    with pytest.raises(ConfigError, match=r"`masks`.*forbids the action in row 0"):
        Demonstrations.of(checked(data | {"masks": ~masks}, facts), facts)


def test_flat_actions_decode_to_those_that_were_given():
    space = spaces.Dict(
        a=spaces.MultiDiscrete([[2, 3]], start=[[-1, 4]]),
        b=spaces.Tuple([spaces.MultiBinary((2, 2)), spaces.Box(0, np.inf, (2,)), spaces.Box(1, 9, (2,), np.int8)]),
        c=spaces.Box(np.float32([1, -5]), np.float32([1, 7])),
    )
    facts = Facts(space, space)
    data = dict(np.load(surefoot.record(lambda seen: seen, env=Sampler(space, space), episodes=2)))
    rows = Demonstrations.of(checked(data, facts), facts)
    for address, array in facts.actions.decode(rows.continuous[rows.valid], rows.choices[rows.valid]).items():
        np.testing.assert_allclose(array, data[files.field("observations", address)], atol=1e-5)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_minari_dataset_is_read_by_folder_or_local_id(monkeypatch, tmp_path):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    env, episodes = Gates(nested=False), []
    data = dict(np.load(surefoot.record(first_allowed, env=env, episodes=3)))
    ends = np.flatnonzero(data["terminated"]) + 1
    for number, rows in enumerate(np.split(np.arange(ends[-1]), ends[:-1])):
        seen = {
            key: np.vstack([data[f"observations/{key}"][rows], data[f"final_observations/{key}"][number]])
            for key in ("a", "noise")
        }
        rest = tuple(data[f"actions/rest/{place}"][rows] for place in (0, 1))
        outcome = [data[name][rows] for name in ("rewards", "terminated", "truncated")]
        infos = {"action_mask": data["masks"][[*rows, 0]]}
        actions = {"gate": data["actions/gate"][rows], "rest": rest}
        episodes.append(minari.data_collector.EpisodeBuffer(number, None, None, seen, actions, *outcome, infos))
    given = {"observation_space": env.observation_space, "action_space": env.action_space}
    dataset = minari.create_dataset_from_buffers("gates-v0", episodes, **given)
    for source in ("gates-v0", "minari/gates-v0", tmp_path / "minari/gates-v0/data", dataset):
        np.testing.assert_equal(files.read(source, inspect_env(env)), data)
    assert imitate(env, "gates-v0", critic=False, epochs=1).summary["imitation"]["steps"] == ends[-1]
    with pytest.raises(ConfigError, match="downloads none"):
        imitate(env, "gates-v1")

    metadata = Path("minari/gates-v0/data/metadata.json")
    metadata.write_text(json.dumps({"env_spec": gym.spec("CartPole-v1").to_json()}))
    with pytest.raises(ConfigError, match="does not list its spaces"):
        imitate(env, "gates-v0")


GOOD = {"observations": np.zeros((3, 4)), "actions": np.array([0, 1, 0])}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"observations": np.zeros((3, 5))}, r"`observations`.*shape \(3, 5\).*\(4,\)"),
        ({"observations": np.zeros((4, 4))}, "`observations`.*4 rows.*`actions` has 3.*final_observations"),
        ({"observations": np.full((3, 4), 1e300)}, "`observations`.*does not fit.*float32"),
        ({"observations": np.array([{}, {}, {}])}, "`observations`.*cannot be read as an array"),
        ({"observations": None, "obs": np.zeros((3, 4))}, "no `observations`. They have `obs`"),
        ({"actions": np.array(["up", "up", "up"])}, "`actions`.*type <U2"),
        ({"actions": np.array([0, 2, 0])}, r"`actions`.*2 in row 1.*outside Discrete\(2\)"),
        ({"actions": np.array([0, 0, 0.5])}, "`actions`.*0.5 in row 2.*whole number"),
        ({"actions": np.zeros(0), "observations": np.zeros((0, 4))}, "`actions`.*empty"),
        ({"rewards": np.array([0, np.nan, 0])}, "`rewards`.*nan in row 1"),
        ({"rewards": np.array(1.0)}, r"`rewards`.*shape \(\)"),
        ({"reward": np.zeros(3)}, "`reward`.*Did you mean rewards"),
        ({"final_observations": np.zeros((2, 4))}, "`final_observations`.*2 rows.*end 1"),
    ],
)
def test_demonstrations_that_do_not_fit_are_refused_by_field(change, message):
    np.savez("log.npz", **{name: array for name, array in (GOOD | change).items() if array is not None})
    with pytest.raises(ConfigError, match=message):
        imitate(Walk, "log.npz", out="run", num_envs=1)
    assert not Path("run").exists()


def test_actions_must_keep_their_bounds_and_observations_should(capsys):
    env = Sampler(spaces.Box(0, 1, (1,)), spaces.Dict(push=spaces.Box(-1, 1, (1,))))
    with pytest.raises(ConfigError, match=r"`actions/push`.*1.5 in row 1.*outside Box"):
        imitate(env, {"observations": [0, 1], "actions/push": [1.000001, 1.5]})
    imitate(env, {"observations": [0, 255], "actions/push": [1.000001, 0]}, epochs=1)
    assert "`observations` of the demonstrations leaves the bounds" in capsys.readouterr().err


def test_other_files_and_idle_settings_are_refused():
    np.save("one.npy", np.zeros(3))
    Path("folder").mkdir()
    for source, message in {"one.npy": "not an .npz", "none.npz": "no file", "folder": "no Minari dataset"}.items():
        with pytest.raises(ConfigError, match=message):
            imitate(Walk, source, num_envs=1)
    for settings in ({"clip": 0.1}, {"holdout": 1}, {"epochs": 0}):
        with pytest.raises(ConfigError, match=next(iter(settings))):
            imitate(Walk, GOOD, **settings)


def test_a_clone_outlives_an_environment_that_fails_in_its_evaluation():
    class Broken(Cue):
        def outcome(self, action):
            raise OSError("unplugged")

    with pytest.raises(surefoot.SurefootError, match="unplugged"):
        imitate(Broken, coin_log(), out="run", eval_every="auto")
    assert surefoot.load("run").act([1, 0.1]) == 1
