"""Each preset follows its recipe, whatever Surefoot's own defaults are."""

import numpy as np
import pytest

import surefoot
from surefoot.config import defaults
from surefoot.config.files import read_settings
from surefoot.config.layers import gather
from surefoot.config.presets import _FOLDER, preset_settings
from surefoot.config.relevance import ignored_settings
from surefoot.config.settings import Config, group_of
from surefoot.envs.probe import inspect_env
from surefoot.envs.source import Source
from surefoot.policy.network import Network

# What holds unless a recipe says otherwise: Adam, standardized advantages, and no other normalization or aid.
USUAL = {
    "algorithm": "ppo", "objective": "clipped", "advantage": "gae", "critic": True, "optimizer": "adam",
    "standardize": "batch", "normalize_observations": False, "normalize_values": False, "layer_norm": "none",
    "value_loss": "squared", "entropy": 0, "max_grad_norm": None, "target_kl": None, "adaptive_kl": None,
    "learning_rate_schedule": "constant", "clip_schedule": "constant", "entropy_schedule": "constant",
    "critic_learning_rate": None, "critic_epochs": None, "critic_lambda": None, "critic_replay": 0,
    "reward_floor": None, "noise_persistence": 0, "action_penalty": 0, "average_weights": 0,
    "whole_episodes": False, "distribution": "gaussian", "memory": "none", "history": 1, "critic_activation": None,
}  # fmt: skip
CORRIDOR = {
    "env": "surefoot/Corridor-v0", "iterations": 90, "num_envs": 12, "whole_episodes": True, "rollout_steps": 40,
    "gamma": 0.97, "entropy": 0.02, "activation": "tanh", "minibatch_size": None,
}  # fmt: skip
PONG = {
    "env": "PongNoFrameskip-v4", "history": 2, "activation": "relu", "first_convolution_bias": False, "critic": False,
    "advantage": "reward_to_go", "gamma": 0.995, "standardize": "timestep", "whole_episodes": True, "num_envs": 8,
    "rollout_steps": 320, "minibatch_size": None, "reward_clip": None, "episodic_life": False,
}  # fmt: skip
RECIPES = {
    "pong-ppo": PONG | {
        "convolutions": "4:4:4,8:4:4", "epochs": 4, "learning_rate": 2e-4, "clip": 0.1, "entropy": 0.01,
    },
    "pong-reinforce": PONG | {
        "algorithm": "reinforce", "objective": "policy_gradient", "convolutions": "4:6:2,16:6:4", "epochs": 1,
        "learning_rate": 1e-4, "entropy": 0.05,
    },
    "corridor-ppo": CORRIDOR | {
        "gae_lambda": 0.95, "clip": 0.2, "epochs": 4, "value_weight": 0.5, "max_grad_norm": 1.0, "update": "joint",
    },
    "corridor-reinforce": CORRIDOR | {
        "algorithm": "reinforce", "objective": "policy_gradient", "advantage": "reward_to_go", "epochs": 1,
        "critic": False,
    },
    "lander-dual-clip": {
        "env": "LunarLander-v3", "batch": 1024, "minibatch_size": 64, "epochs": 10, "objective": "dual_clipped",
        "clip": 0.2, "dual_clip": 3.0, "gamma": 0.995, "value_weight": 0.5, "entropy": 0.01, "max_grad_norm": 0.5,
        "optimizer": "amsgrad", "adam_epsilon": 1e-5, "learning_rate": 5e-4, "learning_rate_schedule": "cosine",
        "schedule_end": 0.1, "activation": "prelu", "update": "joint", "precision": "auto",
    },
    "lander-early-stop": {
        "env": "LunarLanderContinuous-v3", "iterations": 2000, "batch": 4000, "gamma": 0.99, "gae_lambda": 0.97,
        "clip": 0.2, "activation": "tanh", "log_std": -0.5, "learning_rate": 3e-4, "epochs": 80, "target_kl": 0.01,
        "critic_learning_rate": 1e-3, "critic_epochs": 80, "minibatch_size": None, "update": "separate",
    },
    "walker-squashed": {
        "env": "BipedalWalker-v3", "target": 300, "layer_norm": "layer", "activation": "relu",
        "initialization": "orthogonal", "distribution": "squashed", "log_std": 0, "log_std_min": -20, "log_std_max": 2,
        "adam_epsilon": 1e-5, "learning_rate": 3e-4, "critic_learning_rate": 1e-3, "max_grad_norm": 0.5,
        "critic_max_grad_norm": 0.5, "update": "separate", "batch": 2048, "minibatch_size": 64, "epochs": 10,
        "gamma": 0.99, "gae_lambda": 0.95, "clip": 0.2, "value_weight": 0.5, "normalize_observations": True,
    },
}  # fmt: skip
# The shape of each matrix, in order, by its owner.
LAYERS = {
    "pong-ppo": {"actor": [(4 * 4 * 2, 4), (4 * 4 * 4, 8), (5 * 5 * 8, 256), (256, 2)]},
    "pong-reinforce": {"actor": [(6 * 6 * 2, 4), (6 * 6 * 4, 16), (9 * 9 * 16, 256), (256, 2)]},
    "corridor-ppo": {"shared": [(9, 128)], "actor": [(128, 2)], "critic": [(128, 1)]},
    "corridor-reinforce": {"actor": [(9, 128), (128, 2)]},
    "lander-dual-clip": {
        "shared": [(8, 256), (128, 128), (64, 64), (32, 32)],
        "actor": [(256, 64), (64, 4)],
        "critic": [(256, 32), (32, 1)],
    },
    "lander-early-stop": {"shared": [(8, 64), (64, 64)], "actor": [(64, 2)], "critic": [(64, 1)]},
    "walker-squashed": {
        "actor": [(24, 256), (256, 256), (256, 256), (256, 4)],
        "critic": [(24, 256), (256, 256), (256, 256), (256, 1)],
    },
}


def resolved(preset):
    settings = gather(preset, None, {}).settings
    if settings["env"].startswith("Pong"):
        pytest.importorskip("ale_py")
    with Source(settings["env"], {}, settings.get("wrappers", ())).make() as env:
        facts = inspect_env(env)
    return defaults.resolve(settings, facts), facts


@pytest.mark.parametrize("preset", RECIPES)
def test_a_preset_has_the_settings_and_the_network_of_its_recipe(preset):
    config, facts = resolved(preset)
    found = dict(config) | {"batch": config.num_envs * config.rollout_steps}
    recipe = USUAL | RECIPES[preset]
    assert {name: found[name] for name in recipe} == recipe

    layers = {}
    for name, weight in Network.create(config, facts).initialize(np.random.default_rng(0), 0).items():
        if weight.ndim == 2:
            layers.setdefault(name.partition(".")[0], []).append(weight.shape)
    assert layers == LAYERS[preset]


@pytest.mark.parametrize("preset", surefoot.presets())
def test_every_setting_that_a_preset_names_has_an_effect(preset):
    config, facts = resolved(preset)
    ignored = ignored_settings(config, bool(facts.actions.bounded))
    assert not read_settings(_FOLDER / f"{preset}.yaml").keys() & ignored.keys()


@pytest.mark.parametrize("preset", RECIPES)
def test_a_preset_pins_every_learning_setting(preset):
    learning = {
        name for name in Config.model_fields if group_of(name) not in ("run", "stepping", "cluster", "evaluation")
    }
    following = {"schedule_steps", "sequence_length"}  # they follow from the budget and from rollout_steps
    assert (learning | {"algorithm", "num_envs"}) - preset_settings(preset).keys() == following | {"encoder"}


@pytest.mark.parametrize("preset", ["corridor-ppo", "corridor-reinforce"])
def test_the_corridor_presets_learn(preset):
    run = surefoot.train(preset=preset, workers=0, eval_every=0, score_episodes=20, quiet=True)
    rows = run.metrics
    assert [row["episodes"] for row in rows] == [12] * 90
    assert rows[0]["return"] < 20 < 32 < rows[-1]["return"]
    assert run.score == 35
