import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from envs_own import InPlace, Sampler, Spot, Walk, altered, assert_in_space
from envs_tools import collect, open_batch, untrained_agent, walk
from gymnasium import spaces
from helpers import tiny_run
from hypothesis import given, settings
from hypothesis import strategies as st

import surefoot
from surefoot.envs.actions import ActionLayout
from surefoot.envs.observations import ObservationLayout
from surefoot.envs.probe import inspect_env
from surefoot.envs.spaces import from_json, pick, to_json
from surefoot.errors import EnvError
from surefoot.runs import checkpoints

SHAPES = st.sampled_from([(), (1,), (3,), (1, 1), (2, 3), (3, 1, 2)])


@st.composite
def boxes(draw):
    shape, dtype = draw(SHAPES), draw(st.sampled_from([np.float32, np.float64, np.int8, np.uint8, np.int64]))
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    low = rng.integers(0 if dtype is np.uint8 else -50, 50, shape)
    high = low + rng.integers(0, 50, shape)
    if np.issubdtype(dtype, np.floating):
        low = np.where(rng.random(shape) < 0.2, -np.inf, low * 100.1)
        high = np.where(rng.random(shape) < 0.2, np.inf, high * 100.1)
    return spaces.Box(np.asarray(low, dtype), np.asarray(high, dtype), shape, dtype)


@st.composite
def multi_discretes(draw):
    shape, rng = draw(SHAPES.filter(len)), np.random.default_rng(draw(st.integers(0, 99)))
    dtype = draw(st.sampled_from([np.int64, np.int8]))
    return spaces.MultiDiscrete(rng.integers(1, 5, shape), dtype, start=rng.integers(-3, 3, shape))


SPACES = st.recursive(
    boxes()
    | multi_discretes()
    | st.builds(spaces.Discrete, st.integers(1, 5), start=st.integers(-3, 3))
    | st.builds(spaces.MultiBinary, st.integers(1, 3) | SHAPES.filter(len)),
    lambda parts: (
        st.lists(parts, min_size=1, max_size=3).map(spaces.Tuple)
        | st.dictionaries(st.sampled_from("zab"), parts, min_size=1).map(lambda named: spaces.Dict([*named.items()]))
    ),
    max_leaves=5,
)


def every_kind():
    return spaces.Dict(
        z=spaces.Discrete(3, start=-1),
        grid=spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[1, -1], [0, 5]]),
        rest=spaces.Tuple(
            [
                spaces.MultiBinary([2]),
                spaces.Box(300, 500, ()),
                spaces.Box(-2, 2, (2,), np.int32),
                spaces.Dict(free=spaces.Box(np.array([-np.inf, 0]), np.array([np.inf, np.inf]), dtype=np.float64)),
            ]
        ),
    )


def decode(space, continuous):
    layout = ActionLayout(space)
    return layout.nest(layout.decode(np.array([continuous], np.float32), np.zeros((1, 0), int)), 0)


@settings(max_examples=100)
@given(SPACES, st.sampled_from([0.5, 3, 1e6]))
def test_actions_are_in_the_space_whatever_the_policy_gives(space, scale):
    layout, rng = ActionLayout(space), np.random.default_rng(0)
    continuous = (scale * rng.standard_normal((8, len(layout.bounded)))).astype(np.float32)
    arrays = layout.decode(continuous, layout.best_options(rng.random((8, sum(layout.sizes)))))
    for row in range(8):
        assert_in_space(layout.nest(arrays, row), space)


@settings(max_examples=100)
@given(SPACES)
def test_a_space_survives_json(space):
    assert from_json(json.loads(json.dumps(to_json(space), allow_nan=False))) == space


@settings(max_examples=50)
@given(SPACES)
def test_a_batch_holds_exactly_what_was_observed(space):
    seen = []

    def keep(observation, *rest):
        seen.append(observation)
        return observation, *rest

    with open_batch(altered(keep, lambda: Sampler(space, spaces.Discrete(2))), 3) as batch:
        walk(batch, 2)
        for address, view in batch.facts.observations.views(batch.buffers.observation):
            np.testing.assert_array_equal(view, [pick(observation, address) for observation in seen])


def test_every_kind_of_space_trains_as_observation_and_as_action():
    run = tiny_run(lambda: Sampler(every_kind(), every_kind()))
    assert_agree(run.agent, surefoot.load(run.path), every_kind(), every_kind())


@settings(max_examples=8)
@given(SPACES, SPACES)
def test_save_load_and_act_agree(observation_space, action_space):
    agent = untrained_agent(inspect_env(Sampler(observation_space, action_space)), env="Any-v0")
    checkpoints.write(Path(checkpoints.BEST), {"policy": agent.policy}, agent.config.given(), agent.facts, {})
    assert_agree(agent, surefoot.load("."), observation_space, action_space)


def assert_agree(agent, loaded, observation_space, action_space):
    assert (loaded.observation_space, loaded.action_space) == (observation_space, action_space)
    observation_space.seed(0)
    for observation in [observation_space.sample() for _ in range(5)]:
        np.testing.assert_equal(loaded.act(observation), agent.act(observation))
        assert_in_space(loaded.act(observation), action_space)
        assert_in_space(loaded.act(observation, sample=True), action_space)


def test_each_dimension_is_scaled_to_its_own_bounds_and_infinite_ones_are_not():
    low, high = np.float32([300, -1, -np.inf, 0, -np.inf]), np.float32([500, 3, np.inf, np.inf, 4])
    space = spaces.Box(low, high)
    assert decode(space, [0.5, -1, 70, 70, 70]).tolist() == [450, -1, 70, 70, 4]
    assert decode(space, [-9, 0, -70, -70, -70]).tolist() == [300, 1, -70, 0, -70]


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.float32])
def test_the_largest_value_of_a_type_counts_as_infinite(dtype):
    limits = np.finfo(dtype) if dtype is np.float32 else np.iinfo(dtype)
    assert decode(spaces.Box(limits.min, limits.max, (1,), dtype), [3]).tolist() == [3]


def test_every_integer_of_a_box_has_an_equal_share():
    space = spaces.Box(1, 4, (400,), np.int64)
    assert np.bincount(decode(space, np.linspace(-0.999, 0.999, 400))).tolist() == [0, 100, 100, 100, 100]


def test_key_order_does_not_matter():
    parts = [("b", spaces.Box(0, 1, (2,))), ("a", spaces.Box(5, 6, (1,)))]
    one, other = spaces.Dict(parts), spaces.Dict(parts[::-1])
    for space in (one, other):
        assert ObservationLayout(space).flatten({"b": [0, 1], "a": [5]})["numbers"].tolist() == [[5, 0, 1]]
        np.testing.assert_equal(decode(space, [1, -1, 0]), {"a": [6], "b": [0, 0.5]})


@pytest.mark.parametrize(
    "env",
    [
        InPlace,
        altered(lambda observation, *rest: (observation.astype(np.float64), *rest)),
        altered(lambda observation, *rest: (observation.tolist(), *rest)),
        altered(lambda observation, *rest: (observation[None], *rest)),
        altered(lambda observation, reward, *rest: (observation, np.float32(reward), *rest)),
        altered(lambda observation, reward, *rest: (observation, np.array([reward]), *rest)),
        altered(lambda observation, reward, *rest: (observation, int(reward), *rest)),
        altered(lambda *result: (*result[:2], np.array([result[2]]), int(result[3]), result[4])),
    ],
    ids=["in place", "float64", "list", "spare axis", "NumPy reward", "array reward", "int reward", "odd flags"],
)
def test_loose_types_give_the_same_rollout(env):
    with open_batch(Walk) as tidy, open_batch(env) as loose:
        np.testing.assert_equal(collect(loose), collect(tidy))


def test_a_scalar_stands_for_an_array_of_one():
    env = altered(lambda _, *rest: (0.25, *rest), lambda: Sampler(spaces.Box(0, 1, (1,)), spaces.Discrete(2)))
    with open_batch(env, 1) as batch:
        assert walk(batch, 2)[-1]["observation"]["numbers"].tolist() == [[0.25]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda observation, *rest: (observation[:3], *rest), r"shape \(3,\).*shape \(4,\)"),
        (lambda observation, *rest: (observation[:1], *rest), r"shape \(1,\).*shape \(4,\)"),
        (lambda observation, *rest: (0.5, *rest), r"shape \(\).*shape \(4,\)"),
        (lambda observation, *rest: (None, *rest), "type object"),
        (lambda observation, _, *rest: (observation, [1, 2], *rest), r"reward is \[1, 2\]. Return one number"),
        (lambda observation, _, *rest: (observation, None, *rest), "reward is None"),
    ],
)
def test_results_that_cannot_be_read_are_refused(change, message):
    with open_batch(altered(change)) as batch, pytest.raises(EnvError, match=rf"copy 0 failed in step\(\).*{message}"):
        walk(batch)


def test_a_category_outside_its_space_is_refused():
    space = spaces.Dict(cell=spaces.Discrete(3, start=1))
    env = altered(lambda _, *rest: ({"cell": 0}, *rest), lambda: Sampler(space, spaces.Discrete(2)))
    with open_batch(env) as batch, pytest.raises(EnvError, match=r"observation\['cell'\] holds 0, which is outside"):
        walk(batch)


@pytest.mark.parametrize(
    ("shape", "to_channels_last"),
    [
        ((20, 24, 3), lambda image: image),
        ((3, 20, 24), lambda image: image.transpose(1, 2, 0)),
        ((20, 24), lambda image: image[..., None]),
        ((4, 20, 24, 3), lambda image: np.concatenate(list(image), axis=-1)),
        ((32, 16, 16), lambda image: image.transpose(1, 2, 0)),
        ((20, 20, 32), lambda image: image),
    ],
    ids=["HWC", "CHW", "grey", "stacked", "deep CHW", "deep HWC"],
)
def test_images_are_stored_as_bytes_with_channels_last(shape, to_channels_last):
    space = spaces.Box(0, 255, shape, np.uint8, seed=0)
    image = space.sample()
    flat = ObservationLayout(space).flatten(image)
    assert flat.keys() == {"image0"}
    np.testing.assert_array_equal(flat["image0"][0], to_channels_last(image), strict=True)


@pytest.mark.parametrize(
    ("space", "dtype", "span"),
    [
        (spaces.Box(-1, 1, (64, 64, 3)), np.float32, 2),
        (spaces.Box(0.5, 10, (16, 16), np.float64), np.float32, 9.5),
        (spaces.Box(0, 65535, (64, 64), np.uint16), np.float32, 65535),
        (spaces.Box(-5, 5, (16, 16), np.int8), np.float32, 10),
        (spaces.Box(0, 255, (16, 16), np.int64), np.uint8, 255),
    ],
    ids=str,
)
def test_evenly_bounded_arrays_are_images_and_keep_their_values(space, dtype, span):
    layout, image = ObservationLayout(space), space.sample()
    assert layout.image_ranges == {"image0": span}
    np.testing.assert_array_equal(layout.flatten(image)["image0"].squeeze(), image.astype(dtype), strict=True)


@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(0, 255, (7, 7, 3), np.uint8),
        spaces.Box(-1, 1, (15, 64)),
        spaces.Box(-np.inf, np.inf, (20, 20)),
        spaces.Box(0, np.inf, (20, 20)),
        spaces.Box(0, np.inf, (20, 20), np.int16),
        spaces.Box(0, np.finfo(np.float32).max, (20, 20)),
        spaces.Box(0, np.tile(np.arange(1, 21, dtype=np.float32), (20, 1))),
    ],
)
def test_small_unbounded_and_unevenly_bounded_arrays_are_numbers(space):
    assert ObservationLayout(space).arrays == {"numbers": ((space.low.size,), np.float32)}


class SignedSpot(gym.ObservationWrapper):
    def __init__(self):
        super().__init__(Spot())
        self.observation_space = spaces.Box(-1, 1, (3, 16, 16))

    def observation(self, observation):
        return np.float32(observation / 127.5 - 1)


@pytest.mark.parametrize("env", [Spot, SignedSpot])
def test_an_image_task_is_learnt(env):
    run = tiny_run(env, steps=6000, num_envs=16, rollout_steps=32, hidden=(32,))
    assert any(".image0." in name for name in run.agent.policy.weights)
    assert surefoot.evaluate(run, episodes=64, workers=0).mean > 0.8  # guessing gives 0.25


@pytest.mark.parametrize(
    "space",
    [
        spaces.Text(5),
        spaces.Graph(spaces.Discrete(2), None),
        spaces.Sequence(spaces.Discrete(2)),
        spaces.OneOf([spaces.Discrete(2)]),
    ],
    ids=lambda space: type(space).__name__,
)
@pytest.mark.parametrize("role", ["observation", "action"])
def test_spaces_of_no_fixed_size_are_refused_by_name(space, role, tmp_path):
    both = {"observation_space": spaces.Discrete(2), "action_space": spaces.Discrete(2)}
    both[f"{role}_space"] = spaces.Dict(note=space)
    with pytest.raises(EnvError, match=rf"{role}\['note'\] is a .*{type(space).__name__} space.*Wrap"):
        tiny_run(lambda: Sampler(**both))
    assert not list(tmp_path.iterdir())


class OldReset(Walk):
    def reset(self):
        return super().reset()[0]


class NoInfo(Walk):
    def reset(self, **kwargs):
        return super().reset(**kwargs)[0]


four_values = altered(lambda observation, reward, terminated, _, info: (observation, reward, terminated, info))


@pytest.mark.parametrize("env", [OldReset, NoInfo, four_values, lambda: gym.wrappers.TimeLimit(four_values(), 9)])
def test_the_old_api_is_refused_with_the_remedy(env):
    with pytest.raises(EnvError, match=r"old gym API.*Shimmy"):
        tiny_run(env)
