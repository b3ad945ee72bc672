"""Starting from a policy that can already play: what a run takes over, and the defaults that keep that policy whole."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from surefoot.config.layers import Request
from surefoot.config.settings import Config, group_of
from surefoot.envs.probe import Facts
from surefoot.errors import ConfigError
from surefoot.paths import user_path
from surefoot.policy.layers import Weights
from surefoot.policy.network import LOG_STD
from surefoot.policy.player import Policy
from surefoot.runs import trust
from surefoot.runs.checkpoints import Checkpoint, read_for_agent
from surefoot.training.learner import Learner
from surefoot.training.setup import Setup, require_same_spaces
from surefoot.training.state import State

_WARMUP_STEPS = 8192
_RATE_SHARE = 0.25
_VALUE_SAMPLES = 8192  # the most that the old value statistics weigh, since the rewards may have changed

_SUGGESTED = ("gamma", "action_repeat", "initialization", "log_std_min", "log_std_max", "precision")
_OF_CRITIC = ("critic_head", "critic_activation", "normalize_values")
# The settings that give the actor's weights their meaning. The encoder is code, and is checked against its weights.
_OF_ACTOR = [
    name
    for name in (*(name for name in Config.model_fields if group_of(name) == "network"), "normalize_observations")
    if name not in (*_SUGGESTED, *_OF_CRITIC, "critic", "encoder", "log_std", "sequence_length")
]


def inherit(request: Request, trusted: bool, at_hand: Config | None = None) -> tuple[Request, Checkpoint]:
    """The request with what follows from its `start_from`, none of which counts as typed; and that run's best.

    `at_hand` holds the source's settings if it was trained in this process, so that its code need not be named again.
    """
    asked = Config(**request.settings)
    assert asked.start_from is not None
    source = read_for_agent(asked.start_from, "best")
    before = Config(**source.settings)
    fixed = {name: getattr(before, name) for name in (*_OF_ACTOR, *(_OF_CRITIC if before.critic else ()))}
    fixed["shared"] = before.shared and before.critic
    if before.encoder is None:
        fixed["encoder"] = None
    for name in request.typed:
        if name in fixed and getattr(asked, name) != fixed[name]:
            raise ConfigError(
                f"{name} cannot be {getattr(asked, name)}: the weights of {asked.start_from} were trained with"
                f" {name}={fixed[name]}. Leave it out, or train without start_from."
            )
    code = _code_to_inherit(asked)
    if at_hand is None:
        trust.Unnamed.find(source.settings, (), trusted, "train", asked.start_from).refuse(code)
    given = {name: value for name, value in request.settings.items() if name not in code}
    suggested = {name: getattr(at_hand or before, name) for name in (*_SUGGESTED, *code)}
    settings = suggested | given | fixed
    settings["start_from"] = user_path(asked.start_from).resolve()
    if (log_std := source.policy().weights.get(LOG_STD)) is not None:
        within = np.clip(float(log_std.mean()), settings["log_std_min"], settings["log_std_max"])
        settings.setdefault("log_std", float(within))
    return request._replace(settings=settings), source


def _code_to_inherit(asked: Config) -> list[str]:
    """An environment that is named is taken as named. The source's `eval_env` goes only with all of its own."""
    missing = [name for name in ("encoder", *trust.ENVIRONMENT, "eval_env") if name not in asked.given()]
    if asked.env is not None:
        return [name for name in missing if name == "encoder"]
    unchanged = not {"env_kwargs", "wrappers"} & asked.given().keys()
    return ["env", *(name for name in missing if name != "env" and (unchanged or name != "eval_env"))]


def cautious(config: Config, given: Collection[str]) -> Config:
    """Resolved settings, with those that were not `given` chosen for a policy that has something to lose.

    The aids that shake a new policy out of its habits are off, the actor's steps are small, and they wait for a critic
    that knows what the policy earns. The discount is `gamma` from the start: there is no early learning to hasten.
    """
    chosen: dict[str, Any] = {"noise_persistence": 0.0, "action_penalty": 0.0, "noise_floor": None, "early_gamma": None}
    chosen["rollout_growth"] = 0
    if config.critic:
        chosen["critic_warmup"] = int(min(_WARMUP_STEPS, (config.most_steps or np.inf) / 4))
    if "learning_rate" not in given and config.algorithm != "trpo":
        chosen["learning_rate"] = _RATE_SHARE * config.learning_rate
        chosen["critic_learning_rate"] = config.critic_learning_rate or config.learning_rate
    return Config(**dict(config) | {name: value for name, value in chosen.items() if name not in given})


def policy_of(source: Checkpoint, config: Config, facts: Facts) -> Policy:
    """The source's policy, if it can play this environment, with its mean log σ moved to the run's `log_std`."""
    require_same_spaces(source.facts, facts, "the environment")
    policy = source.policy()
    if (log_std := policy.weights.get(LOG_STD)) is None:
        return policy
    moved = np.clip(log_std + (config.log_std - float(log_std.mean())), config.log_std_min, config.log_std_max)
    return policy._replace(weights=policy.weights | {LOG_STD: moved})


def policy_to_begin_again(setup: Setup) -> Policy | None:
    """The starting policy, if there is one, of a run that was stopped before its first checkpoint."""
    folder = setup.config.start_from
    return None if folder is None else policy_of(read_for_agent(folder, "best"), setup.config, setup.facts)


def starting_state(learner: Learner, policy: Policy) -> State:
    """A new run's state around `policy`. A critic that it lacks is new, and one that the run lacks is dropped."""
    state = learner.initial_state()
    weights = _fitted(policy.weights, state.weights, learner.config.start_from)
    # Statistics that went on moving would change what the policy sees. Nothing outweighs so many samples.
    weights |= {name: np.full(1, 1e30, np.float32) for name in weights if name.endswith(".pixels.samples")}
    observations = policy.observations and policy.observations._replace(samples=np.full((), np.inf))
    values = state.policy.values
    if values is not None and policy.values is not None:
        values = policy.values._replace(samples=np.minimum(policy.values.samples, _VALUE_SAMPLES))
    policy = policy._replace(weights=weights, observations=observations, values=values)
    return state._replace(policy=policy, weights=weights)


def _fitted(old: Weights, new: Weights, source: Path | None) -> Weights:
    """`new`, with the values of `old`."""
    if not _has_critic(new):  # a trunk that was shared is now the actor's own
        old = {name.replace("shared.", "actor.", name.startswith("shared.")): old[name] for name in old}
    owners = ("actor.", "shared.", "critic.") if _has_critic(old) and _has_critic(new) else ("actor.", "shared.")
    names = sorted(name for name in old.keys() | new.keys() if name.startswith(owners))
    for name in names:
        if name not in old or name not in new or old[name].shape != new[name].shape:
            raise ConfigError(
                f"The network does not match the weights of {source} at {name}. If that run has an encoder, name the"
                " one that was trained."
            )
    return new | {name: old[name] for name in names}


def _has_critic(weights: Weights) -> bool:
    return any(name.startswith("critic.") for name in weights)
