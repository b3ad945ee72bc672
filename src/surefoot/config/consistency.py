"""Refusing full settings that contradict one another, or that would not fit in memory."""

import itertools
import math

from surefoot.config.convolutions import stack_for
from surefoot.config.settings import BUDGETS, NATIVE_BACKENDS, Config
from surefoot.envs.probe import Facts
from surefoot.errors import ConfigError

MAX_ROLLOUT_BYTES = 8 * 2**30
MAX_WEIGHTS = 250_000_000


def check(config: Config, facts: Facts) -> None:
    """Raise for the first fault that these settings have on this environment."""
    contradictions = {
        "A target needs evaluation to confirm it. Leave out target or eval_every=0.": (
            config.target is not None and config.eval_every == 0
        ),
        "A run needs a budget. Set steps, iterations or minutes.": not any(getattr(config, name) for name in BUDGETS),
        "log_std must lie between log_std_min and log_std_max.": (
            not config.log_std_min <= config.log_std <= config.log_std_max
        ),
        "noise_floor is above the first σ, which is exp(log_std). Lower noise_floor, or raise log_std.": (
            facts.actions.bounded and config.noise_floor and math.log(config.noise_floor) > config.log_std + 1e-9
        ),
        f"sequence_length must divide rollout_steps, which is {config.rollout_steps}.": (
            config.memory != "none" and config.rollout_steps % config.sequence_length
        ),
        "standardize=timestep compares parallel episodes. It needs whole_episodes, and num_envs of 2 or more.": (
            config.standardize == "timestep" and (config.num_envs < 2 or not config.whole_episodes)
        ),
        "advantage=episode_return needs whole_episodes.": (
            config.advantage == "episode_return" and not config.whole_episodes
        ),
        "eval_env, EnvPool and ale-py all need copies made for evaluation. Leave out eval_num_envs=0.": (
            config.eval_num_envs == 0 and (config.eval_env is not None or config.backend in NATIVE_BACKENDS)
        ),
        "algorithm=trpo needs shared=false, or the critic would move the actor past the bound.": (
            config.algorithm == "trpo" and config.shared and config.critic
        ),
        "The convolution settings need observations that hold an image. Leave them out.": (
            not facts.observations.image_ranges and (config.convolutions != "fast" or not config.first_convolution_bias)
        ),
        "episodic_life needs an environment whose info has `lives`. Leave it out.": (
            config.episodic_life and not facts.has_lives
        ),
        "trunk=cascade needs hidden widths of 2 or more.": config.trunk == "cascade" and min(config.hidden or [0]) < 2,
    }
    for message, applies in contradictions.items():
        if applies:
            raise ConfigError(message)
    _check_size(config, facts)


def _check_size(config: Config, facts: Facts) -> None:
    layout, actions = facts.observations, facts.actions
    one_hot = int(layout.sizes.sum())
    observation = sum(math.prod(shape) * dtype.itemsize for shape, dtype in layout.arrays.values()) + 4 * one_hot
    outputs = len(actions.bounded) + sum(actions.sizes)
    row = config.history * observation + 4 * (outputs + max(config.hidden, default=0) + config.epochs)
    needed = row * ((config.rollout_steps + 1) * config.num_envs + config.eval_num_envs)
    if needed > MAX_ROLLOUT_BYTES:
        raise ConfigError(
            f"A rollout of {config.num_envs:,} copies × {config.rollout_steps:,} steps would take"
            f" {needed / 2**30:,.0f} GiB, over the limit of {MAX_ROLLOUT_BYTES // 2**30} GiB. Lower num_envs,"
            " rollout_steps or history, or make the observation smaller."
        )
    inputs = config.history * (math.prod(layout.arrays["numbers"][0]) if "numbers" in layout.arrays else 0) + one_hot
    for shape in (layout.arrays[name][0] for name in layout.image_ranges):
        inputs += math.prod(stack_for(config.convolutions, shape).output_shape(shape))
    widths = (inputs, *config.hidden, *config.actor_head, *config.critic_head, outputs)
    if (weights := sum(a * b for a, b in itertools.pairwise(widths))) > MAX_WEIGHTS:
        raise ConfigError(
            f"The network would have {weights:,} weights, over the limit of {MAX_WEIGHTS:,}. Lower hidden, or make the"
            " spaces smaller."
        )
