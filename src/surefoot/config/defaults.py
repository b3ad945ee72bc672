"""The rules that fill in what the user left out. They see spaces, limits and the budget, but no name and no clock."""

import math
from enum import Enum, auto
from typing import Any

from surefoot.config.consistency import check
from surefoot.config.relevance import can_replay, has_schedule
from surefoot.config.settings import BUDGETS, NATIVE_BACKENDS, Config
from surefoot.envs.probe import Facts
from surefoot.errors import ConfigError

STEPS_WITH_TARGET = 5_000_000
STEPS_WITHOUT_TARGET = 1_000_000

_FEW_COPIES = 8  # whoever has no more pays for steps, and not for updates
_LONG_STEPS, _THOROUGH_STEPS, _CHEAP_STEPS = 200_000, 500_000, 2_000_000
_JOINTS = 3  # continuous numbers, from which on control is hard
_FEW_ACTIONS = 4  # continuous numbers; noise that persists in more of them topples a body sooner than it finds anything
_SAMPLES_PER_ROLLOUT = {"ppo": 1024, "a2c": 256, "trpo": 2048}
_ONE_STEP: dict[str, Any] = {"objective": "policy_gradient", "epochs": 1, "minibatch_size": None}
_BY_ALGORITHM: dict[str, dict[str, Any]] = {
    "ppo": {},
    "a2c": _ONE_STEP,
    "reinforce": {**_ONE_STEP, "critic": False, "num_envs": 16},
    "trpo": {"entropy": 0.0},
}


class _Aim(Enum):
    """What a run's budget says that it is for."""

    SHORT = auto()
    RACE = auto()  # to reach a target as soon as it can, with no number of steps in mind
    LONG = auto()
    THOROUGH = auto()  # a long one in which the score counts for more than the seconds


def resolve(given: dict[str, Any], facts: Facts, fixed_copies: int | None = None) -> Config:
    """The full settings of a run. `fixed_copies` is the number of copies, if the user has already made them."""
    asked = Config(**given)
    given = asked.given()
    if fixed_copies and given.get("num_envs", fixed_copies) != fixed_copies:
        raise ConfigError(
            f"num_envs={asked.num_envs} does not fit the environment that you made, which is {fixed_copies}. Pass a"
            " function that makes one copy, or leave num_envs out."
        )
    config = apply_rules(given, facts, fixed_copies)
    check(config, facts)
    if has_schedule(config) and not (config.steps or config.iterations or "schedule_steps" in given):
        raise ConfigError(
            "A schedule runs over steps, and minutes does not say how many there will be. Give schedule_steps, or add"
            " steps or iterations to the budget."
        )
    return config


def apply_rules(given: dict[str, Any], facts: Facts, fixed_copies: int | None = None) -> Config:
    """`given`, filled in but not checked."""
    asked = Config(**given)
    chosen = _BY_ALGORITHM[asked.algorithm] | _by_spaces(facts) | ({"num_envs": fixed_copies} if fixed_copies else {})
    for rule in _RULES:
        chosen |= rule(Config(**chosen | given), given, facts)
    if fixed_copies and asked.eval_env is None:
        chosen["eval_num_envs"] = 0
    return Config(**chosen | given)


def derived_names(settings: dict[str, Any], facts: Facts) -> set[str]:
    """Those of a run's `settings` that can be left out together, because the rules would choose the same."""
    given, count = dict(settings), 0
    while count != len(given):  # to leave out one setting can let a rule choose another
        count = len(given)
        for name in reversed(list(given)):  # most follow from one that is listed before them
            fewer = {other: value for other, value in given.items() if other != name}
            config = apply_rules(fewer, facts)
            if all(getattr(config, other) == value for other, value in settings.items()):
                given = fewer
    return settings.keys() - given.keys()


def _by_spaces(facts: Facts) -> dict[str, Any]:
    if facts.actions.bounded:
        return {"gamma": 0.99, "entropy": 0.01 if facts.actions.sizes else 0.0, "average_weights": 0.95}
    return {"gamma": 0.997}


def _aids(config: Config, given: dict[str, Any], facts: Facts) -> dict[str, Any]:
    """Only PPO takes them unasked, so that the other algorithms are what their names say."""
    if config.algorithm != "ppo":
        return {}
    chosen: dict[str, Any] = {"reward_floor": 10.0, "noise_persistence": 0.7, "action_penalty": 0.05}
    chosen["spread_starts"] = not (config.whole_episodes or _aim(config, given, facts) is _Aim.RACE)
    if facts.actions.bounded:
        chosen["noise_persistence"] = 0.5 if len(facts.actions.bounded) <= _FEW_ACTIONS else 0.0
        if not {"log_std_min", "log_std_max"} & {*given}:
            chosen["noise_floor"] = min(0.3, math.exp(min(config.log_std, 0)) / 2)
        if "gamma" not in given and not facts.observations.image_ranges:
            chosen |= {"early_gamma": 0.99, "gamma": 0.997}  # a short horizon learns sooner, but risks falls for speed
    return chosen


def _aim(config: Config, given: dict[str, Any], facts: Facts) -> _Aim:
    steps, continuous = config.steps or 0, len(facts.actions.bounded)
    if config.target is not None and "steps" not in given:
        return _Aim.RACE
    if config.algorithm != "ppo" or steps < _LONG_STEPS:
        return _Aim.SHORT
    is_worth_it = continuous >= _JOINTS if continuous else steps <= _CHEAP_STEPS
    if is_worth_it and steps >= _THOROUGH_STEPS and config.target is None and not facts.observations.image_ranges:
        return _Aim.THOROUGH
    return _Aim.LONG


def _long_run(config: Config, given: dict[str, Any], facts: Facts) -> dict[str, Any]:
    if config.algorithm != "ppo" or (config.steps or 0) < _LONG_STEPS:
        return {}
    chosen: dict[str, Any] = {}
    is_race = _aim(config, given, facts) is _Aim.RACE
    if "learning_rate_schedule" not in given and (facts.observations.image_ranges or not is_race):
        chosen |= {"learning_rate_schedule": "linear", "schedule_end": 0.1}
    if config.target is None and config.optimizer == "muon" and not facts.actions.bounded:
        chosen["weight_decay"] = 0.1  # with continuous actions, steps that stay large outgrow a shrinking σ
    return chosen


def _thorough(config: Config, given: dict[str, Any], facts: Facts) -> dict[str, Any]:
    """More from each step, for more time: a smooth actor, more updates, and a rate that the KL steers."""
    if _aim(config, given, facts) is not _Aim.THOROUGH:
        return {}
    chosen: dict[str, Any] = {"activation": "silu"}
    samples = config.num_envs * config.rollout_steps  # many copies make few, large iterations
    if config.objective != "kl_penalty":  # which steers the KL itself
        chosen["adaptive_kl"] = 0.04
    if "gae_lambda" not in given:
        chosen["critic_lambda"] = 0.9
    if "learning_rate" not in given:
        chosen["critic_learning_rate"] = None
    if not facts.actions.bounded:
        return chosen | {"epochs": 8, "gae_lambda": 0.6} | ({"average_weights": 0.95} if samples <= 2048 else {})
    if config.trunk == "mlp":
        chosen["hidden"] = (96, 96, 96)
    if samples <= 1024:
        chosen["minibatch_size"] = 256
    if config.noise_floor:  # wide noise and a short horizon find a better gait
        chosen["noise_floor"] = round(1.5 * config.noise_floor, 6)
    if "gamma" not in given:
        chosen["early_gamma"] = 0.98
    return chosen | {"early_gamma_steps": min(round(0.3 * (config.steps or 0)), 300_000)}


def _pixels(config: Config, given: dict[str, Any], facts: Facts) -> dict[str, Any]:
    """An update costs far more on images, and games have conventions of their own."""
    chosen: dict[str, Any] = {"reward_clip": 1.0, "episodic_life": facts.has_lives} if facts.is_atari else {}
    if not facts.observations.image_ranges:
        return chosen
    chosen |= {"gamma": 0.99, "activation": "relu", "critic_activation": None}
    if config.trunk == "mlp":
        chosen["hidden"] = (256,)
    if config.algorithm == "ppo":
        chosen |= {"epochs": 2, "minibatch_size": 256, "noise_persistence": 0.0, "reward_floor": None}
        chosen |= {"aid_steps": 1_000_000, "early_gamma_steps": 500_000}
        chosen["weight_decay"] = 0.2 if config.optimizer == "muon" else 0.0
        if not facts.actions.bounded:
            chosen |= {"average_weights": 0.9, "learning_rate": 3e-3, "entropy": 0.02}
        if "gamma" not in given:  # seeing takes long to learn, and a short horizon hastens it
            chosen["early_gamma"] = 0.98
    return chosen


def _critic(config: Config, given: dict[str, Any], facts: Facts) -> dict[str, Any]:
    """The critic has values of its own, except where the user has given one that should hold for both."""
    chosen: dict[str, Any] = {}
    if "learning_rate" not in given and not config.shared:
        chosen["critic_learning_rate"] = 5e-3
    if "activation" not in given:
        chosen["critic_activation"] = "relu"
    if "gae_lambda" not in given:
        chosen["critic_lambda"] = 0.95
    if config.algorithm == "ppo" and can_replay(config) and not config.whole_episodes:
        chosen["critic_replay"] = 4
    return chosen


def _without_critic(config: Config, given: dict[str, Any], facts: Facts) -> dict[str, Any]:
    """With nothing to bootstrap from, only whole episodes give true returns."""
    if not config.critic:
        return {"whole_episodes": True, "advantage": "reward_to_go"}
    return {"whole_episodes": True} if config.advantage == "episode_return" or config.standardize == "timestep" else {}


def _rollout(config: Config, given: dict[str, Any], facts: Facts) -> dict[str, Any]:
    multiple = given.get("sequence_length", 16) if config.memory != "none" else 1
    of_images = config.algorithm == "ppo" and facts.observations.image_ranges
    if config.whole_episodes:
        held = 1 if facts.mask_source else config.action_repeat  # a mask can end any hold after one step
        length = math.ceil((facts.time_limit or 1000) / held)
    else:
        is_large = _aim(config, given, facts) is _Aim.THOROUGH and not facts.actions.bounded
        samples = 2048 if is_large else _SAMPLES_PER_ROLLOUT.get(config.algorithm, 2048)
        length = max((512 if of_images else samples) // config.num_envs, 8)
    length = given.get("rollout_steps", multiple * math.ceil(length / multiple))
    chosen = {"rollout_steps": length, "sequence_length": max(n for n in range(1, 17) if length % n == 0)}
    length_is_open = "rollout_steps" not in given and not config.iterations
    # With continuous actions, many early updates on short stretches teach standing still before a rare reward is met.
    is_plain = not (of_images or facts.actions.bounded)
    steps_count = config.num_envs <= _FEW_COPIES or (is_plain and config.steps and config.target is None)
    if config.algorithm == "ppo" and length_is_open and steps_count:
        chosen["rollout_growth"] = 16_000
    return chosen


def _network(config: Config, given: dict[str, Any], facts: Facts) -> dict[str, Any]:
    own_steps = config.critic_epochs or config.critic_max_grad_norm
    shared = given.get("shared", bool(facts.observations.image_ranges) and config.algorithm != "trpo")
    chosen: dict[str, Any] = {"shared": shared, "update": "joint" if shared and not own_steps else "separate"}
    if config.trunk == "cascade":
        chosen["hidden"] = (256, 128, 64, 32)
    return chosen


def _budget(config: Config, given: dict[str, Any], facts: Facts) -> dict[str, Any]:
    if any(given.get(name) for name in BUDGETS):
        return {}
    own_threshold = config.eval_every != 0 and config.eval_env is None
    target = given.get("target", facts.reward_threshold if own_threshold else None)
    return {"target": target, "steps": STEPS_WITHOUT_TARGET if target is None else STEPS_WITH_TARGET}


def _horizon(config: Config, given: dict[str, Any], facts: Facts) -> dict[str, Any]:
    return {"schedule_steps": config.most_steps or STEPS_WITHOUT_TARGET}


def _evaluation(config: Config, given: dict[str, Any], facts: Facts) -> dict[str, Any]:
    """Whoever sets the number of copies may have no more to give, so evaluation makes none."""
    chosen = {"eval_max_steps": facts.time_limit} if facts.time_limit and config.eval_env is None else {}
    chosen["eval_episodes"] = 4 if facts.observations.image_ranges else min(max(config.num_envs, 4), 8)
    if "num_envs" in given and config.backend not in NATIVE_BACKENDS:
        chosen["eval_num_envs"] = 0 if config.eval_env is None else min(config.num_envs, config.eval_num_envs)
    return chosen


_RULES = (
    _budget, _without_critic, _rollout, _network, _critic, _aids, _long_run, _thorough, _pixels, _horizon, _evaluation,
)  # fmt: skip
