import json
import re
import sys
from pathlib import Path

import equinox as eqx
import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from envs_own import Gates, Sampler, Walk, assert_in_space
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from jax import lax
from shell import cli, printed_command
from test_spaces import SPACES, every_kind

import surefoot
from surefoot.config.settings import Config
from surefoot.envs.probe import inspect_env, read_mask
from surefoot.envs.spaces import builder, pick
from surefoot.errors import ConfigError, RunError
from surefoot.policy.network import Network
from surefoot.policy.player import Policy
from surefoot.policy.statistics import Moments
from surefoot.runs import checkpoints

pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

from surefoot.runs.onnx import operations  # noqa: E402
from surefoot.runs.onnx.graph import Graph  # noqa: E402
from surefoot.runs.onnx.tracing import trace  # noqa: E402

NUMBERS, FORCES = spaces.Box(-3, 3, (4,)), spaces.Box(-1, 1, (3,))


def lively_agent(env, /, **settings):
    """An agent with random weights that make every input count, and the statistics of a few observations."""
    config, facts, rng = (
        Config(**{"hidden": (8,), "memory_size": 8} | settings),
        inspect_env(env),
        np.random.default_rng(0),
    )
    weights = Network.create(config, facts).initialize(rng, 0.0)
    for name, weight in weights.items():
        weights[name] = weight + np.float32(rng.normal(size=weight.shape) / np.sqrt(max(len(weight), 8)))
        if name.endswith("variance"):
            weights[name] = weight * np.float32(rng.uniform(0.1, 1, weight.shape))
    moments, seen = None, [facts.observations.flatten(env.reset(seed=seed)[0]) for seed in range(8)]
    if "numbers" in seen[0] and config.normalize_observations:
        numbers = np.tile(np.concatenate([flat["numbers"] for flat in seen]), config.history).astype(np.float64)
        moments = Moments.of(numbers, np.ones((8, 1), bool), axis=0)
    return surefoot.Agent(config, facts, Policy(weights, moments, None))


def saved_run(**settings):
    agent, folder = lively_agent(gym.make("CartPole-v1"), env="CartPole-v1", **settings), Path("runs", "pole")
    folder.mkdir(parents=True)
    checkpoints.write(folder / checkpoints.LATEST, {"policy": agent.policy}, agent.config.given(), agent.facts, {})
    return folder


class Caller:
    """Uses a file as its metadata says, for a batch of episodes."""

    def __init__(self, path, copies):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(path, options)
        self.metadata = {
            key: json.loads(text) for key, text in self.session.get_modelmeta().custom_metadata_map.items()
        }
        states = [port for port in self.metadata["inputs"] if port["role"] == "state"]
        self.state = {port["name"]: np.zeros((copies, *port["shape"]), port["dtype"]) for port in states}

    def act(self, observations, masks):
        feed = dict(self.state)
        for port in self.metadata["inputs"]:
            if port["role"] != "state":
                rows = masks if port["role"] == "mask" else [pick(each, port["address"]) for each in observations]
                feed[port["name"]] = np.array(rows, port["dtype"])
        results = list(zip(self.metadata["outputs"], self.session.run(None, feed), strict=True))
        self.state = {port["name"].removeprefix("next_"): x for port, x in results if port["role"] == "next_state"}
        return {tuple(port["address"]): x for port, x in results if port["role"] == "action"}

    def reset(self, row):
        for array in self.state.values():
            array[row] = 0


def play_both(make, steps=12, copies=3, **settings):
    """Export an agent, play with the file, and require that copies of the agent would have done the same."""
    envs, agent = [make() for _ in range(copies)], lively_agent(make(), **settings)
    caller = Caller(surefoot.export(agent, "policy.onnx", quiet=True), copies)
    agents = [surefoot.Agent(agent.config, agent.facts, agent.policy) for _ in envs]
    latest, source, actions = [env.reset(seed=row) for row, env in enumerate(envs)], agent.facts.mask_source, []
    for step in range(steps):
        masks = [source and read_mask(source, env, *each) for env, each in zip(envs, latest, strict=True)]
        arrays = caller.act([observation for observation, _ in latest], masks)
        for row, env in enumerate(envs):
            action = builder(env.action_space)(arrays, row)
            assert_in_space(action, env.action_space)
            expected = agents[row].act(latest[row][0], mask=masks[row])
            for address, array in arrays.items():
                np.testing.assert_allclose(array[row], pick(expected, address), rtol=1e-4, atol=1e-4)
            observation, _, terminated, truncated, info = env.step(action)
            latest[row] = observation, info
            if terminated or truncated or step == row + 1:
                latest[row] = env.reset()
                caller.reset(row)
                agents[row].reset()
            actions.append(str(action))
    return actions


def sampler(observation_space, action_space=FORCES):
    return lambda: Sampler(observation_space, action_space)


class NestedMasks(Sampler):
    """Masks in the observation, in Gymnasium's form: flags for a Discrete, and 0, 1 or 2 for each bit."""

    def __init__(self):
        masks = spaces.Dict(bits=spaces.Box(0, 2, (3,), np.int8), gate=spaces.Box(0, 1, (12,), np.int8))
        actions = spaces.Dict(bits=spaces.MultiBinary(3), gate=spaces.Discrete(12), force=FORCES)
        super().__init__(spaces.Dict(action_mask=masks, numbers=NUMBERS), actions)


PICTURES = spaces.Dict(
    front=spaces.Box(0, 255, (2, 35, 38), np.uint8), map=spaces.Box(0, 1, (16, 18)), cell=spaces.Discrete(3), at=NUMBERS
)
KINDS = {
    "discrete": (sampler(NUMBERS, spaces.Discrete(5, start=-2)), {"hidden": (8, 8)}),
    "cascade": (sampler(NUMBERS), {"trunk": "cascade", "hidden": (8, 8), "layer_norm": "layer", "activation": "gelu"}),
    "squashed": (
        sampler(NUMBERS, spaces.Box(np.float32([300, -np.inf]), np.float32([500, 1]))),
        {"distribution": "squashed", "activation": "elu", "normalize_observations": False},
    ),
    "every space": (sampler(every_kind(), every_kind()), {"activation": "prelu", "actor_head": (8,)}),
    "large offset": (sampler(spaces.Box(1e9, 1e9 + 1e-2, (3,), np.float64)), {"history": 2}),
    "stacked frames": (sampler(spaces.Box(0, 255, (4, 84, 84), np.uint8)), {"activation": "relu"}),
    "overlapping kernels": (sampler(spaces.Box(0, 255, (40, 45, 3), np.uint8)), {"convolutions": "nature"}),
    "images with history": (sampler(PICTURES), {"history": 3}),
    "memory": (sampler(NUMBERS), {"memory": "gru"}),
    "shared memory with history": (sampler(NUMBERS), {"memory": "gru", "shared": True, "history": 2}),
    "mask in info": (lambda: Gates("info", nested=False), {}),
    "mask from a method": (lambda: Gates("method", nested=False), {}),
    "mask in the observation": (lambda: Gates("observation"), {}),
    "nested masks": (NestedMasks, {}),
    "held actions": (sampler(NUMBERS), {"action_repeat": 3, "memory": "gru", "history": 2}),
    "held actions with masks": (NestedMasks, {"action_repeat": 3}),
    "odd keys and empty parts": (
        sampler(
            spaces.Dict({"a.b": NUMBERS, "a": spaces.Dict(b=FORCES), "none": spaces.Box(0, 1, (0,))}),
            spaces.Tuple([spaces.Box(0, 1, (0,)), spaces.Box(0, 1, (2,), bool), spaces.Box(0, 1, (2,), np.float16)]),
        ),
        {},
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_the_file_acts_as_the_agent_does(kind):
    make, settings = KINDS[kind]
    assert len(set(play_both(make, **settings))) > 2


@settings(max_examples=10)
@given(SPACES, SPACES, st.sampled_from([{}, {"history": 2}, {"distribution": "squashed"}]))
def test_the_file_acts_as_the_agent_does_in_any_spaces(observation_space, action_space, settings):
    play_both(sampler(observation_space, action_space), steps=4, copies=2, **settings)


class Convolutional(eqx.Module):
    layers: list

    def __init__(self, shape, key):
        self.layers = [
            eqx.nn.Conv2d(shape[-1], 4, 3, stride=2, padding=1, key=key),
            eqx.nn.GroupNorm(2, 4),
            eqx.nn.MaxPool2d(2, 2),
            eqx.nn.AdaptiveAvgPool2d(2),
        ]

    def __call__(self, x):
        x = x.transpose(2, 0, 1)
        for layer in self.layers:
            x = layer(x)
        return jax.nn.silu(x)


class Attentive(eqx.Module):
    embedding: eqx.nn.Embedding
    attention: eqx.nn.MultiheadAttention
    cell: eqx.nn.LSTMCell

    def __init__(self, shape, key):
        self.embedding = eqx.nn.Embedding(3, 4, key=key)
        self.attention = eqx.nn.MultiheadAttention(2, 4, key=key)
        self.cell = eqx.nn.LSTMCell(4, 4, key=key)

    def __call__(self, x):
        tokens = x[:, None] + jnp.take(self.embedding.weight, (x > 0).astype(int), axis=0)
        tokens = self.attention(tokens, tokens, tokens)
        return lax.scan(lambda state, token: (self.cell(token, state), None), (jnp.zeros(4),) * 2, tokens)[0][0]


@pytest.mark.parametrize(
    ("encoder", "space"), [(Convolutional, spaces.Box(0, 255, (16, 16, 3), np.uint8)), (Attentive, NUMBERS)]
)
def test_a_users_encoder_is_exported(encoder, space):
    assert len(set(play_both(sampler(space), steps=2, encoder=encoder))) > 2


KERNEL = np.random.default_rng(0).normal(size=(2, 3, 2, 4)).astype(np.float32)


@jax.custom_vjp
def doubled(x):
    return lax.optimization_barrier(2 * x)


doubled.defvjp(lambda x: (2 * x, None), lambda _, gradient: (2 * gradient,))

OPERATIONS = {
    "arithmetic": lambda x: [
        *(f(x) for f in (jnp.sin, jnp.cos, jnp.arctan, jnp.expm1, jnp.square, jnp.sign, jnp.ceil, jnp.isfinite)),
        *(f(x) for f in (jax.nn.softplus, jax.nn.log_softmax, jax.nn.leaky_relu, jax.nn.relu6, lax.erf, lax.erfc)),
        *(x**3, (x + 9) ** -2, x**0, abs(x) ** 0.3, x % 0.7, jnp.tan(x / 9), lax.clamp(-0.5, x, 0.2), doubled(x)),
        *(lax.round(jnp.floor(4 * x) / 2), jnp.round(jnp.floor(4 * x) / 2), jax.checkpoint(jnp.exp)(x)),
    ],
    "whole numbers": lambda x: [
        *((whole := (40 * x).astype(int)) // 7, whole % 7, whole & 5, whole.astype(jnp.uint8) - jnp.uint8(200)),
        *((x > 0) ^ (x <= 1), jnp.where(x >= 0, x < 1, x != -1), lax.select_n(whole % 3, x, -x, 2 * x)),
    ],
    "reductions": lambda x: [
        *(x.sum((1, 3)), x.prod(1), x.min(), x.var(2), (x > 0).any(1), (x > -1).all(2), x.argmin(2)),
        *(x.cumsum(2), lax.cumsum(x, 1, reverse=True)),
    ],
    "moving": lambda x: [
        *(x[:, 1::2, ::3], x[:, ::-1], jnp.tile(x, (1, 2, 1, 3)), jnp.roll(x, 2, 2), jnp.repeat(x, 2, 1)),
        *(jnp.stack(jnp.split(x, 2, 2), 1), jnp.unstack(x, axis=3)[1], x * jnp.arange(4), jnp.triu(x)),
        lax.pad(x, 3.0, [(0, 0, 0), (1, -1, 0), (0, 2, 2), (-1, 0, 1)]),
    ],
    "indexing": lambda x: [
        *(x[:, np.array([4, 0, 0])], x[0, np.array([[1], [2]]), :, np.array([0, 3, 1])], x[0, x[0, :, 0, 0].argmax()]),
        jnp.take_along_axis(x, x.argmax(2, keepdims=True), 2),
        lax.dynamic_slice(x, (0, x.argmax() % 7, 1, 0), (1, 2, 3, 2)),
        lax.scan(lambda total, i: (total + x[0, i], total), x[0, 0], np.array([3, 1]), reverse=True)[1][None],
        x + lax.dynamic_slice(jnp.arange(9.0), (jnp.sum(np.array([3, 4])),), (4,)),
    ],
    "products": lambda x: [
        *(jnp.einsum("bhwc,bhvc->bvhw", x, x), jnp.einsum("bhwc,ijkc->bkhwij", x, KERNEL), jnp.vdot(x, x)),
        lax.conv_general_dilated(x, KERNEL, (1, 2), [(2, -1), (0, 3)], (2, 1), (1, 2), ("NHWC", "HWIO", "NHWC"), 2),
        lax.reduce_window(x, 0.0, lax.add, (1, 2, 3, 1), (1, 2, 1, 1), "SAME"),
        lax.reduce_window(x, -np.inf, lax.max, (1, 1, 3, 1), (1, 1, 2, 1), "SAME"),
    ],
}


@pytest.mark.parametrize("family", OPERATIONS)
def test_operations_give_what_they_do_in_jax(family):
    def function(x):
        return [result[None] for result in OPERATIONS[family](x)]

    graph, x = Graph(), np.random.default_rng(1).normal(size=(3, 5, 6, 4)).astype(np.float32)
    outputs = trace(graph, function, graph.input("x", x.shape[1:], x.dtype))
    content = graph.model({f"y{number}": output for number, output in enumerate(outputs)}, {}, "")
    found = onnxruntime.InferenceSession(content).run(None, {"x": x})
    for number, expected in enumerate(jax.jit(jax.vmap(function))(x[:, None])):
        np.testing.assert_allclose(found[number], expected[:, 0], 1e-4, 1e-5, err_msg=str(number), strict=True)


@pytest.mark.parametrize(
    ("function", "named"),
    [
        (jnp.sort, "operation `sort`"),
        (lambda x: jax.debug.print("{}", x) or x, "jax.debug"),
        (lambda x: x.astype(jnp.bfloat16).astype(jnp.float32), "bfloat16"),
    ],
)
def test_an_operation_with_no_translation_is_named(function, named):
    agent = lively_agent(Walk(), encoder=lambda shape, key: eqx.nn.Lambda(function))
    with pytest.raises(ConfigError, match=rf"{named}.*surefoot\.load"):
        surefoot.export(agent, "policy.onnx")
    assert not list(Path().iterdir())


@pytest.mark.parametrize("actions", [FORCES, spaces.Discrete(4)], ids=["continuous", "discrete"])
def test_a_file_that_acts_otherwise_does_not_replace_the_old_one(actions, monkeypatch):
    old = surefoot.export(lively_agent(Walk()), "policy.onnx").path.read_bytes()
    monkeypatch.setitem(operations.RULES, "tanh", operations.RULES["cos"])
    with pytest.raises(RunError, match="`action` is not the agent's"):
        surefoot.export(lively_agent(Sampler(NUMBERS, actions)), "policy.onnx")
    assert Path("policy.onnx").read_bytes() == old


def test_an_export_replaces_an_earlier_export_and_no_other_file():
    first = surefoot.export(lively_agent(Walk()), "policy.onnx").path.read_bytes()
    assert surefoot.export(lively_agent(Sampler(NUMBERS, FORCES)), "policy.onnx").path.read_bytes() != first
    Path("mine.onnx").write_text("my own model")
    with pytest.raises(RunError, match=r"mine\.onnx already exists"):
        surefoot.export(lively_agent(Walk()), "mine.onnx")
    assert Path("mine.onnx").read_text() == "my own model"


def test_depth_maps_and_signed_images_are_exported():
    maps = spaces.Dict(depth=spaces.Box(0, 65535, (16, 16), np.uint16), signed=spaces.Box(-1, 1, (2, 16, 16)))
    assert len(set(play_both(sampler(maps), steps=2))) > 1


@pytest.mark.parametrize(
    "use",
    [
        lambda agent, **named: surefoot.export(agent, "policy.onnx", **named),
        lambda agent, **named: surefoot.evaluate(agent, episodes=1, workers=0, **named),
        lambda agent, **named: surefoot.record(agent, episodes=1, **named),
    ],
    ids=["export", "evaluate", "record"],
)
def test_what_is_named_beside_an_agent_is_not_ignored(use):
    agent = lively_agent(Walk(), env=Walk, encoder=lambda shape, key: eqx.nn.Linear(shape[0], 4, key=key))
    with pytest.raises(surefoot.SurefootError, match="encoder does not match"):
        use(agent, encoder=lambda shape, key: eqx.nn.Linear(shape[0], 5, key=key))
    with pytest.raises(ConfigError, match="no effect on an Agent"):
        use(agent, checkpoint="latest")


def test_exporting_leaves_the_agents_episode_alone():
    agent, observation = lively_agent(Sampler(NUMBERS, FORCES), memory="gru"), np.ones(4)
    expected = [agent.act(observation) for _ in range(2)][-1]
    agent.reset()
    agent.act(observation)
    surefoot.export(agent, "policy.onnx", quiet=True)
    np.testing.assert_array_equal(agent.act(observation), expected)


def test_a_bfloat16_policy_is_exported_in_float32():
    agent = lively_agent(Sampler(NUMBERS, FORCES), precision="bfloat16")
    action = Caller(surefoot.export(agent, "policy.onnx", quiet=True), 1).act([np.ones(4)], None)[()][0]
    np.testing.assert_allclose(action, agent.act(np.ones(4)), atol=0.05)


def test_what_the_caller_must_do_is_printed_and_in_the_file(capsys):
    wrappers = [{"TimeLimit": {"max_episode_steps": 9}}]
    agent = lively_agent(Gates(), env="Gates-v0", wrappers=wrappers, memory="gru")
    metadata = Caller(surefoot.export(agent, "new/policy.onnx"), 1).metadata
    printed, instructions = capsys.readouterr().out, metadata["instructions"]
    assert metadata["environment"] == {"env": "Gates-v0", "env_kwargs": {}, "wrappers": wrappers}
    assert re.search(r"TimeLimit.*9.*info\['action_mask'\].*3 \+ 2 \+ 4.*next_state.*zeros", " ".join(instructions))
    assert all(line in printed for line in [*instructions, "mask: bool[batch, 9]", "action.rest.1: int64[batch, 2]"])


def test_the_preprocessing_that_a_game_gets_unasked_is_among_the_instructions():
    pytest.importorskip("ale_py")
    screens = Sampler(spaces.Box(0, 255, (4, 84, 84), np.uint8), spaces.Discrete(2))
    agent = lively_agent(screens, env="ALE/Pong-v5", wrappers=[{"ActionSubset": {"actions": [4, 5]}}])
    make, game, subset = surefoot.export(agent, "policy.onnx", quiet=True).interface.instructions
    assert (
        "frameskip=1" in make
        and "Atari(size=84, stack=4, grayscale=True, skip=4)" in game
        and "actions=[4, 5]" in subset
    )


def test_without_onnxruntime_the_file_is_written_unchecked_and_without_onnx_the_extra_is_named(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    agent = lively_agent(Walk())
    assert Path(surefoot.export(agent, "policy.onnx")).exists()
    assert "not checked" in capsys.readouterr().out
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ConfigError, match=r'pip install "onnx>.* "onnxruntime>'):
        surefoot.export(agent, "policy.onnx")


def test_the_command_asks_for_the_encoder_and_refuses_bad_paths():
    Path("own.py").write_text("import equinox\nencoder = lambda shape, key: equinox.nn.Linear(shape[0], 4, key=key)")
    run = saved_run(encoder="own.py:encoder")
    refused = cli("export", run, "policy.onnx")
    assert refused.code == 1 and "agrees with the agent" in cli(*printed_command(refused.err)).out
    assert cli("export", run, "named.onnx", "--encoder", "own.py:encoder", "--checkpoint", "latest").code == 0
    with pytest.raises(RunError, match=r"surefoot\.export\(.*, 'policy.onnx', trust=True\)"):
        surefoot.export(run, "policy.onnx")
    Path("folder.onnx").mkdir()
    for arguments, message in [
        ((run, run / checkpoints.LATEST), "ends in .onnx"),
        ((run, "folder.onnx"), "folder.onnx already exists"),
        (("nowhere", "policy.onnx"), "not a folder"),
    ]:
        assert message in cli("export", *arguments, "--trust").err


@pytest.mark.parametrize("settings", [{}, {"memory": "gru"}], ids=["plain", "gru"])
def test_the_examples_in_the_manual_run_and_play_the_same_episode(settings):
    saved_run(**settings)
    page = Path(__file__).parents[1].joinpath("docs", "deploying.md").read_text(encoding="utf-8")
    spaces_of_names = []
    for example in re.findall(r"^```python\n(.*?)^```", page, re.MULTILINE | re.DOTALL):
        exec(example, names := {})
        spaces_of_names.append(names)
    with_agent, _, with_file = spaces_of_names
    np.testing.assert_array_equal(with_file["observation"], with_agent["observation"])
    assert isinstance(with_file["env"], gym.Env) and with_file["total"] == with_agent["total"] > 0
