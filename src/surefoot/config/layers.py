"""Where settings come from: defaults, then a preset or a file, then flags or keywords."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from surefoot.config.defaults import apply_rules, derived_names
from surefoot.config.files import placeholders, plain, read_config
from surefoot.config.presets import preset_settings
from surefoot.config.relevance import has_schedule, ignored_settings
from surefoot.config.settings import BUDGETS, Config, group_of
from surefoot.envs import envpool
from surefoot.envs.probe import Facts
from surefoot.errors import ConfigError
from surefoot.paths import user_path
from surefoot.runs.folder import has_begun
from surefoot.runs.trust import ENVIRONMENT, names_cluster

ConfigLike = Config | Mapping[str, Any] | str | os.PathLike[str]

# A run records these along with all the rest. Nobody writes them all by hand.
_MARKS_OF_A_RUN = {"jit", "checkpoint_seconds", *(name for name in Config.model_fields if group_of(name) == "stepping")}
# The rules ask whether these were given, so to give one is a change, whatever its value.
_COUNT_WHEN_GIVEN = {"num_envs", "gamma", "gae_lambda", "learning_rate", "activation"}
# Layers are laid before any environment is made, so these stand in for its spaces.
_NUMBERS, _IMAGE = gym.spaces.Box(-1, 1, (1,)), gym.spaces.Box(0, 255, (84, 84, 1), np.uint8)
_DISCRETE: list[tuple[gym.Space, gym.Space]] = [(seen, gym.spaces.Discrete(2)) for seen in (_NUMBERS, _IMAGE)]
_CONTINUOUS: list[tuple[gym.Space, gym.Space]] = [
    *((_NUMBERS, gym.spaces.Box(-1, 1, (count,))) for count in (1, 3, 5)),
    (_IMAGE, _NUMBERS),
]
_ANY_FACTS = Facts(_NUMBERS, _NUMBERS)


class Request(NamedTuple):
    """The settings that were given, and the names of those that the user wrote, as opposed to a preset."""

    settings: dict[str, Any]
    typed: list[str]
    backend_was_auto: bool = False  # the `backend` is only what auto chose for an earlier run


@dataclass(frozen=True)
class Layer:
    """Settings that others are laid over."""

    settings: dict[str, Any]

    @cached_property
    def derived(self) -> set[str]:
        """The settings that a run recorded with the values that the rules choose. In any other layer there are none."""
        if not self._is_of_run:
            return set()
        settings = {name: value for name, value in self.settings.items() if name not in ENVIRONMENT}
        guesses = [(derived_names(settings, facts), facts) for facts in self._facts()]
        names, facts = max(guesses, key=lambda guess: len(guess[0]))
        if settings.get("steps") and settings["steps"] != (first := settings.get("schedule_steps", 1)):
            # The run may have been extended, from the budget that its horizon still has, or else from a short one.
            names = max(names, derived_names(settings | {"steps": first}, facts) - {"steps", "schedule_steps"}, key=len)
        if settings.get("critic_warmup"):  # a run that starts from a policy lowers only the actor's rate
            usual = {name: value for name, value in settings.items() if name != "learning_rate"}
            names |= derived_names(usual, facts) & {"critic_learning_rate"}
        if not (settings.get("steps") or settings.get("iterations")):  # minutes give no horizon
            names.discard("schedule_steps")
        return names | ({"log_std"} if settings.get("start_from") else set())

    def is_derived(self, name: str) -> bool:
        return name in self.derived

    def is_derived_goal(self, name: str) -> bool:
        """A budget with no target is never taken for the rules' own, since a round number is easily typed."""
        return self.settings.get("target") is not None and self.derived >= {"target", "steps"}

    def is_derived_in_own_recipe(self, name: str) -> bool:
        """A classic recipe, which has an optimizer of its own, shares values with the rules only by chance."""
        return self.derived >= {name, "optimizer"}

    def is_default(self, name: str) -> bool:
        return self.settings[name] == Config.model_fields[name].default or self.is_derived(name)

    def is_auto(self, name: str = "backend") -> bool:
        """Whether auto may have chosen a backend that not every run can use. Gymnasium suits them all."""
        backend, env = self.settings.get(name), str(self.settings.get("env"))
        return self._is_of_run and (backend in ("ale", "jax") or (backend == "envpool" and env in envpool.EQUIVALENT))

    def cuts_episodes(self, name: str) -> bool:
        """Whether the layer was written for rollouts that end in the middle of episodes."""
        return not self.settings.get("whole_episodes", "algorithm" not in self.settings)

    @property
    def _is_of_run(self) -> bool:
        return self.settings.keys() >= _MARKS_OF_A_RUN

    def _facts(self) -> list[Facts]:
        """What the rules may have seen. If the registry has no time limit, it is taken to be `eval_max_steps`."""
        config = Config(**self.settings)
        spec = gym.registry.get(config.env) if isinstance(config.env, str) and not config.wrappers else None
        limit = config.env_kwargs.get("max_episode_steps", spec.max_episode_steps) if spec else None
        if not limit and config.eval_max_steps != Config().eval_max_steps:
            limit = config.eval_max_steps
        threshold = spec.reward_threshold if spec else None
        kinds = _CONTINUOUS if "log_std" in self.settings else _DISCRETE
        return [Facts(seen, actions, time_limit=limit, reward_threshold=threshold) for seen, actions in kinds]


class _Link(NamedTuple):
    """A change of any of the `causes` drops those of the lower layer's `effects` of which `applies` holds."""

    causes: str
    effects: str
    applies: Callable[[Layer, str], bool] = Layer.is_derived
    on_resuming: bool = True


def _always(layer: Layer, name: str) -> bool:
    return True


_AIDS = "noise_persistence noise_floor action_penalty early_gamma"
_BY_BUDGET = "learning_rate_schedule adaptive_kl epochs hidden rollout_steps gae_lambda learning_rate weight_decay"
_BY_BUDGET += " spread_starts activation minibatch_size noise_floor gamma early_gamma_steps average_weights"
_BY_SAMPLES = "minibatch_size average_weights"
# A dropped setting counts as changed in the rows below it. Where a rule asks whether a setting was given, that one is
# dropped too, or the rule would take its own earlier choice for the user's.
_LINKS = (
    _Link("algorithm", "objective advantage critic whole_episodes epochs minibatch_size", _always),
    _Link("algorithm=trpo", "shared update", _always),
    _Link("algorithm", f"{_AIDS} reward_floor gamma entropy num_envs shared"),
    _Link("algorithm", "aid_steps early_gamma_steps average_weights learning_rate rollout_steps spread_starts"),
    _Link("algorithm optimizer", "weight_decay"),
    _Link("critic=false", "advantage", Layer.is_default),
    _Link("critic=false", "critic_warmup", _always),
    _Link("whole_episodes=true", "whole_episodes rollout_steps", Layer.cuts_episodes),
    _Link("critic advantage standardize", "advantage whole_episodes"),
    _Link("critic", "learning_rate gae_lambda activation"),
    _Link("start_from", f"{_AIDS} critic_warmup learning_rate rollout_growth gamma log_std", on_resuming=False),
    _Link("start_from", "action_repeat", on_resuming=False),
    _Link("start_from", "early_gamma_steps", lambda layer, _: layer.is_derived("early_gamma"), on_resuming=False),
    _Link("env env_kwargs wrappers num_envs eval_num_envs step_timeout restarts ray", "backend", Layer.is_auto),
    _Link("backend eval_env", "num_envs eval_num_envs"),
    _Link("num_envs", "eval_num_envs", Layer.is_default),
    _Link("num_envs", "eval_episodes"),
    _Link("env env_kwargs wrappers eval_env", "eval_max_steps"),
    _Link("env env_kwargs wrappers num_envs whole_episodes memory sequence_length action_repeat", "rollout_steps"),
    _Link("env eval_env eval_every steps iterations minutes", "target steps", Layer.is_derived_goal, on_resuming=False),
    _Link("algorithm steps iterations minutes target", _BY_BUDGET, Layer.is_derived_in_own_recipe, on_resuming=False),
    _Link("num_envs rollout_steps", "rollout_growth sequence_length"),
    _Link("num_envs rollout_steps", _BY_SAMPLES, Layer.is_derived_in_own_recipe, on_resuming=False),
    _Link("objective", "adaptive_kl", Layer.is_derived_in_own_recipe, on_resuming=False),
    _Link("learning_rate_schedule", "schedule_end", on_resuming=False),
    _Link("steps iterations num_envs rollout_steps action_repeat", "schedule_steps", on_resuming=False),
    _Link("trunk", "hidden"),
    _Link("shared", "learning_rate"),
    _Link("shared critic_epochs critic_max_grad_norm", "update"),
    _Link("update whole_episodes", "critic_replay"),
    _Link("gamma", "early_gamma"),
    _Link("gae_lambda", "critic_lambda"),
    _Link("learning_rate", "critic_learning_rate"),
    _Link("activation", "critic_activation"),
    _Link("log_std log_std_min log_std_max noise_floor", "noise_floor log_std_min log_std_max"),
)


def gather(preset: str | None, config: ConfigLike | None, keywords: dict[str, Any]) -> Request:
    """Lay the sources over one another, and check each value."""
    if isinstance(config, str | os.PathLike):
        file = Layer(read_config(user_path(config)))
    else:
        file = Layer((config if isinstance(config, Config) else Config(**config or {})).given())
    for name in file.settings.keys() - keywords.keys():
        if objects := placeholders(file.settings[name]):
            raise ConfigError(f"{name} holds {objects[0]}, which a run could not store. Give {name} again.")
    if "ray" not in keywords and names_cluster(address := file.settings.get("ray")) and _is_record(config, file):
        raise ConfigError(
            f"These settings are a run's, and name the Ray cluster {address}, which is not contacted unasked. Name it"
            f" again with --ray {address}, or give --ray local or --ray none."
        )
    folders = {name: Path(keywords[name]) for name in keywords if isinstance(keywords[name], os.PathLike)}
    keywords = Config(**keywords | folders).given()  # a Run stands for its folder
    written = _lay(file, keywords)
    settings = _lay(Layer(Config(**preset_settings(preset)).given()), written) if preset else written
    backend_was_auto = file.is_auto() and "backend" not in keywords
    return Request(Config(**settings).given(), _typed(file, keywords, written), backend_was_auto)


def _is_record(config: ConfigLike | None, file: Layer) -> bool:
    """Whether `config` is a file that a run wrote, or that lies in a run's folder, and so may be anyone's."""
    return isinstance(config, str | os.PathLike) and (file._is_of_run or has_begun(user_path(config).parent))


def _lay(layer: Layer, changes: dict[str, Any]) -> dict[str, Any]:
    """`changes` over what still holds of `layer`. Minutes give no horizon, so its schedules then keep their own."""
    stale = outdated(layer, changes)
    settings = overlay({name: value for name, value in layer.settings.items() if name not in stale}, changes)
    if changes.get("minutes") and not (changes.get("steps") or changes.get("iterations")):
        before = apply_rules(layer.settings, _ANY_FACTS)
        if has_schedule(before) and any(layer.settings.get(name) for name in ("steps", "iterations", "schedule_steps")):
            settings.setdefault("schedule_steps", before.schedule_steps)
    return settings


def outdated(layer: Layer, changes: dict[str, Any], resuming: bool = False) -> set[str]:
    """The settings of `layer` that followed from what `changes` replaces."""
    changed, stale = _changed(layer.settings, changes), set[str]()
    for link in _LINKS:
        if (link.on_resuming or not resuming) and (changed | stale) & {*link.causes.split()}:
            held = (layer.settings.keys() & link.effects.split()) - changes.keys()
            stale |= {name for name in held if link.applies(layer, name)}
    return stale


def _changed(base: dict[str, Any], changes: dict[str, Any]) -> set[str]:
    """The names of the settings that change, and as `name=value`, the turns that have rows of their own."""
    if not base:
        return set()
    old, new = plain(dict(Config(**base))), plain(changes)
    changed = {name for name in new if new[name] != old[name] or name in _COUNT_WHEN_GIVEN}
    if not _switches_algorithm(base, changes):
        changed.discard("algorithm")
    before, asked = (apply_rules(settings, _ANY_FACTS) for settings in (base, changes))
    turns = {
        "algorithm=trpo": "algorithm" in changed and asked.algorithm == "trpo",
        "critic=false": before.critic and not asked.critic,
        "whole_episodes=true": before.critic and not before.whole_episodes and asked.whole_episodes,
    }
    return changed | {turn for turn, taken in turns.items() if taken}


def _switches_algorithm(base: dict[str, Any], changes: dict[str, Any]) -> bool:
    return "algorithm" in base and changes.get("algorithm", base["algorithm"]) != base["algorithm"]


def _typed(file: Layer, keywords: dict[str, Any], written: dict[str, Any]) -> list[str]:
    """The settings that must have an effect. A keyword may override a file by making one of its settings idle."""
    if not file.settings or _switches_algorithm(file.settings, keywords):
        return list(keywords)
    alone, both = (ignored_settings(apply_rules(given, _ANY_FACTS), True) for given in (file.settings, written))
    dropped = file.settings.keys() - written.keys()
    chosen = [name for name in file.settings if not (dropped and (name in dropped or file.is_derived(name)))]
    return list({name: None for name in chosen if name in alone or name not in both} | keywords)


def overlay(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """`base` with `changes`. A new budget replaces the old one, whatever their units."""
    replaced = BUDGETS if any(changes.get(name) for name in BUDGETS) else ()
    return {name: value for name, value in base.items() if name not in replaced} | changes
