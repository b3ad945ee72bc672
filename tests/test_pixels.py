"""Images: the convolutions against XLA's own, and a small task whose answer is known."""

import gymnasium as gym
import jax
import numpy as np
import pytest
from helpers import UNSCORED, tiny_run
from probes import Bench

import surefoot
from surefoot.config import defaults
from surefoot.config.convolutions import stack_for
from surefoot.envs.probe import Facts
from surefoot.envs.source import Source
from surefoot.learning import descent, pieces
from surefoot.policy import convolutions, pixels
from surefoot.policy.layers import Layers, Style
from surefoot.policy.network import Network
from surefoot.training import improvement


class Spot(gym.Env):
    """A faint spot on a busy background that never changes. Naming its quarter of the image pays 1."""

    action_space = gym.spaces.Discrete(4)

    def __init__(self, shape=(36, 44), channels_first=False, with_numbers=False):
        self.background = np.random.default_rng(0).integers(200, size=shape, dtype=np.uint8)
        self.channels_first, self.with_numbers = channels_first, with_numbers
        self.observation_space = gym.spaces.Box(0, 255, self.arranged(self.background).shape, np.uint8)
        if with_numbers:
            self.observation_space = gym.spaces.Dict(image=self.observation_space, turn=gym.spaces.Box(0, 1, ()))

    def arranged(self, image):
        return np.moveaxis(image, -1, 0) if self.channels_first else image

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.show(), {}

    def show(self):
        image, (height, width) = self.background.copy(), self.background.shape[:2]
        self.answer = self.np_random.integers(4)
        top = self.answer // 2 * (height // 2) + self.np_random.integers(height // 2 - 4)
        left = self.answer % 2 * (width // 2) + self.np_random.integers(width // 2 - 4)
        image[top : top + 4, left : left + 4] += 50
        if not self.with_numbers:
            return self.arranged(image)
        turn = self.np_random.integers(2)
        self.answer ^= turn
        return {"image": self.arranged(image), "turn": np.float32(turn)}

    def step(self, action):
        reward, self.time = float(action == self.answer), self.time + 1
        return self.show(), reward, self.time == 10, False, {}


@pytest.mark.parametrize(
    ("shape", "kernel", "stride", "channels"),
    [
        ((20, 23, 4), 8, 4, 3),
        ((19, 16, 2), 6, 4, 5),
        ((9, 9, 3), 3, 1, 8),
        ((13, 14, 2), 4, 4, 3),
        ((9, 8, 1), 2, 3, 2),
    ],
)
def test_products_give_what_the_convolution_primitive_gives(shape, kernel, stride, channels):
    rng, layers = np.random.default_rng(0), Layers({}, Style("relu", "relu", "none", "uniform", "float32"))
    x, weights = rng.standard_normal((2, *shape), "f"), rng.standard_normal((kernel, kernel, shape[2], channels), "f")
    ours, theirs = (
        jax.jit(lambda x, w, convolve=convolve: convolve(layers, x, w, stride))(x, weights)
        for convolve in (convolutions.by_products, convolutions.by_primitive)
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


def matrices(shape, **settings):
    facts = Facts(gym.spaces.Box(0, 255, shape, np.uint8), gym.spaces.Discrete(6))
    weights = Network.create(defaults.resolve(settings, facts), facts).initialize(np.random.default_rng(0), 0)
    return [weight.shape for name, weight in weights.items() if name.endswith(".matrix")]


def test_the_nature_network_has_its_published_shapes():
    layers = matrices((4, 84, 84), convolutions="nature", hidden=512)
    assert layers == [(256, 32), (512, 64), (576, 64), (3136, 512), (512, 6), (512, 1)]


@pytest.mark.parametrize("written", ["8:5:2, 4:3:3", [[8, 5, 2], [4, 3, 3]], ["8:5:2", "4:3:3"]])
def test_a_stack_can_be_given(written):
    assert matrices((21, 27, 3), convolutions=written)[:3] == [(75, 8), (72, 4), (3 * 4 * 4, 256)]


@pytest.mark.parametrize("shape", [(16, 16, 1), (17, 300, 3), (84, 84, 4), (210, 160, 3), (1080, 1920, 3)])
def test_the_default_stack_leaves_few_positions_and_no_pixel_out(shape):
    stack = stack_for("fast", shape)
    rows, columns, _ = stack.output_shape(shape)
    span = np.prod([layer.stride for layer in stack.layers])
    assert 4 <= rows * columns <= 64
    assert rows * span >= shape[0] // stack.factor and columns * span >= shape[1] // stack.factor


@pytest.mark.parametrize(("factor", "dtype"), [(2, np.uint8), (16, np.uint8), (3, np.float32)])
def test_shrinking_takes_the_mean_of_each_square(factor, dtype):
    images = np.random.default_rng(0).integers(200, 256, (2, 2 * factor + 1, 3 * factor, 3)).astype(dtype)
    means = images[:, :-1].reshape(2, 2, factor, 3, factor, 3).mean(axis=(2, 4))
    np.testing.assert_allclose(pixels.shrink(images, factor), means, rtol=1e-6)


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (Spot, {"convolutions": "natur"}, "fast, nature, or channels:kernel:stride"),
        (Spot, {"convolutions": "8:0:1"}, "fast, nature, or channels:kernel:stride"),
        (Spot, {"convolutions": "8:40:1"}, "36 × 44 are too small"),
        ("CartPole-v1", {"convolutions": "nature"}, "need observations that hold an image"),
        ("CartPole-v1", {"episodic_life": True}, "whose info has `lives`"),
        ("CartPole-v1", {"wrappers": ["Crop"]}, "Crop needs observations that are images"),
        ("CartPole-v1", {"wrappers": ["Atari"]}, "for ale-py's games"),
        ("CartPole-v1", {"wrappers": [{"ActionSubset": {"actions": [2]}}]}, r"from Discrete\(2\)"),
        (Spot, {"wrappers": [{"Crop": {"top": 36}}]}, "Crop leaves nothing"),
    ],
)
def test_what_does_not_fit_is_refused(env, settings, message):
    with pytest.raises(surefoot.SurefootError, match=message):
        tiny_run(env, **settings)


def test_pixel_statistics_are_those_of_the_valid_frames():
    layers = Layers({}, Style("relu", "relu", "none", "uniform", "float32"), np.random.default_rng(0))
    frames = np.array([10, 255, 30], np.uint8).reshape(3, 1, 1, 1, 1)
    pixels.standardize(layers, "shared.image0", frames[0], 255)
    assert pixels.are_unseen(layers.weights)
    layers.weights = pixels.observe(layers.weights, {"image0": frames}, np.array([[True], [False], [True]]))
    assert not pixels.are_unseen(layers.weights)
    assert pixels.standardize(layers, "shared.image0", frames[2], 255) == pytest.approx(10 / (10 + 0.05 * 255))


@pytest.mark.parametrize(
    "kwargs", [{}, {"shape": (17, 23, 3), "channels_first": True}, {"shape": (24, 24, 3), "with_numbers": True}]
)
def test_the_defaults_find_the_spot(kwargs):
    run = surefoot.train(Spot, env_kwargs=kwargs, target=9, steps=60_000, workers=0, quiet=True)
    assert run.solved  # chance scores 2.5, and the image without the number 5
    agent, env = surefoot.load(run), Spot(**kwargs)
    right = [agent.act(env.reset(seed=seed)[0]) == env.answer for seed in range(100)]
    assert sum(right) >= 80


@pytest.mark.parametrize("settings", [{"standardize": "minibatch"}, {"memory": "gru", "minibatch_size": None}])
def test_a_gradient_in_pieces_is_that_of_the_whole(settings, monkeypatch):
    calls = []
    monkeypatch.setattr(improvement, "descend", lambda *given: calls.append(given) or descent.descend(*given))
    tiny_run(Spot, num_envs=5, iterations=1, **settings)
    plan, weights, _, samples, *_, numbers = calls[0]

    def gradient():
        return jax.jit(lambda *given: descent.gradient(plan, *given))(weights, samples, numbers)

    whole = gradient()
    monkeypatch.setattr(pieces, "MOST_PIXELS_WHOLE", 0)
    monkeypatch.setattr(pieces, "PIXELS_IN_A_PIECE", 7 * 36 * 44)
    assert (pieces.cut_into_pieces(plan.network, *samples.valid.shape) < 0).any() and not samples.valid.all()
    jax.tree.map(lambda *pair: np.testing.assert_allclose(*pair, rtol=1e-3, atol=1e-5), gradient(), whole)


def test_images_train_with_memory_and_trpo_and_resume():
    for settings in ({"memory": "gru", "history": 2}, {"algorithm": "trpo"}):
        run = tiny_run(Spot, env_kwargs={"shape": (16, 16)}, **settings)
        assert np.isfinite([row["kl"] for row in run.metrics]).all()
    assert len(surefoot.resume(run, env=Spot, iterations=3, quiet=True).metrics) == 3


def test_the_wrappers_crop_remove_and_choose():
    wrappers = (
        {"Crop": {"top": 2, "bottom": 10, "left": 4, "every": 2}},
        {"RemoveBackground": {"color": 100}},
        {"ActionSubset": {"actions": [3, 1]}},
    )
    env, plain = Source(Spot, {}, wrappers).make(), Spot()
    seen, whole = env.reset(seed=1)[0], plain.reset(seed=1)[0]
    assert env.observation_space.contains(seen)
    np.testing.assert_array_equal(seen, abs(whole[2:10:2, 4::2].astype(int) - 100))
    assert [env.step(step % 2)[1] for step in range(9)] == [plain.step([3, 1][step % 2])[1] for step in range(9)]


class Lives(gym.Env):
    """Pays 10 a step. The only life but one is lost on the second of four steps."""

    observation_space, action_space = gym.spaces.Discrete(5), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return 0, {"lives": 2}

    def step(self, action):
        self.time += 1
        return self.time, 10.0, self.time == 4, False, {"lives": 2 - self.time // 2}


def test_clipped_rewards_and_lives_are_for_learning_only():
    settings = UNSCORED | {"reward_clip": 1, "episodic_life": True, "gamma": 1, "score_episodes": 2}
    run = tiny_run(Lives, iterations=60, **settings)
    assert [run.agent.value(time) for time in range(4)] == pytest.approx([2, 1, 2, 1], abs=0.1)
    assert {(episode["return"], episode["length"]) for episode in run.episodes} == {(40, 4)}
    assert run.score == 40


@pytest.mark.parametrize("settings", [{"shared": True, "update": "joint"}, {"critic": False, "action_repeat": 2}])
def test_outputs_kept_from_acting_give_the_samples_that_a_second_pass_gives(settings):
    with Bench(Spot, **settings) as bench:
        rollout = bench.collect()
    kept, again = bench.samples(rollout), bench.samples(rollout._replace(outputs=None))
    assert rollout.outputs.any()
    for name in ("old_log_prob", "old_value", "advantage", "target"):
        ours, theirs = (np.asarray(getattr(samples, name))[kept.valid] for samples in (kept, again))
        assert ours == pytest.approx(theirs, abs=1e-4)
