"""Surefoot's own wrappers: on images of every layout, with masks from every source, and with bad keywords."""

import gymnasium as gym
import numpy as np
import pytest
from envs_own import Sampler, Spot, Walk
from gymnasium import spaces
from helpers import tiny_run

from surefoot.envs.probe import inspect_env, read_mask
from surefoot.envs.source import Source
from surefoot.envs.wrappers import ActionSubset, Crop, RemoveBackground
from surefoot.errors import ConfigError, EnvError


def images(*shape):
    return Sampler(spaces.Box(0, 255, shape, np.uint8), spaces.Discrete(2))


@pytest.mark.parametrize(
    ("shape", "window"),
    [
        ((40, 30), np.s_[10:36:2, 4::2]),
        ((40, 30, 3), np.s_[10:36:2, 4::2]),
        ((3, 40, 30), np.s_[:, 10:36:2, 4::2]),
        ((4, 84, 84), np.s_[:, 10:36:2, 4::2]),
        ((4, 40, 30, 3), np.s_[:, 10:36:2, 4::2]),
    ],
)
def test_crop_cuts_rows_and_columns_and_leaves_channels_whole(shape, window):
    env = Crop(images(*shape), top=10, bottom=36, left=4, every=2)
    image = env.unwrapped.observation_space.sample()
    np.testing.assert_array_equal(env.observation(image), image[window], strict=True)
    assert env.observation_space.shape == image[window].shape


@pytest.mark.parametrize("color", [None, [10, 100, 200]])
@pytest.mark.parametrize(
    "arrange",
    [lambda x: x, lambda x: x.transpose(2, 0, 1), lambda x: np.stack([x, x]), lambda x: np.stack([x.T, x.T])],
    ids=["HWC", "CHW", "stacked HWC", "stacked CHW"],
)
def test_each_channel_loses_its_own_background(arrange, color):
    image, expected = np.tile(np.uint8([10, 100, 200]), (20, 24, 1)), np.zeros((20, 24, 3), np.uint8)
    image[:, 5], expected[:, 5] = 50, [40, 50, 150]
    env = RemoveBackground(images(*arrange(image).shape), color)
    np.testing.assert_array_equal(env.observation(arrange(image)), arrange(expected), strict=True)


class Doors(gym.Env):
    """Of the doors 1 to 5, either the odd or the even ones are open. A shut one is an error."""

    action_space = spaces.Discrete(5, start=1)

    def __init__(self, source):
        self.source = source
        masks = {"action_mask": spaces.MultiBinary(5)} if source == "observation" else {}
        self.observation_space = spaces.Dict({"odd": spaces.Discrete(2)} | masks)
        if source == "method":
            self.action_masks = lambda: self.open.tolist()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe()

    def step(self, action):
        assert self.open[action - 1]
        observation, info = self.observe()
        return observation, 1.0, False, False, info

    def observe(self):
        odd = int(self.np_random.integers(2))
        self.open = np.int8(np.arange(1, 6) % 2 == odd)
        mask = {"action_mask": self.open}
        return {"odd": odd} | (mask if self.source == "observation" else {}), mask if self.source == "info" else {}


@pytest.mark.parametrize("source", ["info", "observation", "method"])
def test_a_subset_of_actions_has_that_subset_of_the_mask(source):
    env = ActionSubset(Doors(source), [4, 1, 5])
    assert inspect_env(env).mask_source == source
    observation, info = env.reset(seed=0)
    for _ in range(8):
        odd = observation["odd"]
        assert list(read_mask(source, env, observation, info)) == [1 - odd, odd, odd]
        assert env.observation_space.contains(observation)
        observation, *_, info = env.step(odd)


def test_a_masked_subset_trains_and_an_unmasked_one_gains_no_mask():
    assert tiny_run(lambda: Doors("info"), wrappers=[{"ActionSubset": {"actions": [4, 1]}}]).steps == 128
    assert inspect_env(ActionSubset(Walk(), np.array([1, 0]))).mask_source is None


@pytest.mark.parametrize(
    ("wrapper", "name", "value"),
    [
        *[("ActionSubset", "actions", value) for value in (3, "01", [], [0.0], [True], [4], [[0]], {0: 1}, None)],
        *[("Crop", "every", value) for value in (0, -1, 1.5)],
        ("Crop", "top", "2"),
        ("Crop", "right", 0.5),
        *[("RemoveBackground", "color", value) for value in ("blue", 256, -1, [1, 2], [0] * 16)],
    ],
)
def test_a_bad_value_is_refused_by_name(wrapper, name, value):
    with pytest.raises(ConfigError, match=f"{name} of the {wrapper} wrapper cannot be .* Give "):
        Source(Spot, {}, ({wrapper: {name: value}},)).make()


@pytest.mark.parametrize(
    ("wrapper", "error", "message"),
    [
        ({"Crop": {"tops": 1}}, ConfigError, "the Crop wrapper .*'tops'.* takes top, bottom, left, right, every"),
        ("ActionSubset", ConfigError, "the ActionSubset wrapper .* missing .*'actions'"),
        ({"TimeLimit": {"steps": 1}}, ConfigError, "the TimeLimit wrapper .* takes max_episode_steps"),
        ({lambda env, **more: Crop(env, **more): {"tops": 1}}, EnvError, "failed in the <lambda> wrapper"),
    ],
)
def test_a_wrapper_is_blamed_for_its_own_keywords(wrapper, error, message):
    with pytest.raises(error, match=message):
        Source(Walk, {"pay": 2.0}, (wrapper,)).make()
