"""Which of a run's settings differ from the defaults. It imports nothing that the run names."""

import contextlib
import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym

from surefoot.config.defaults import resolve
from surefoot.config.files import plain
from surefoot.config.settings import BUDGETS, Config
from surefoot.envs.probe import Facts
from surefoot.envs.source import registered
from surefoot.errors import ConfigError, RunError, SurefootError
from surefoot.runs import checkpoints

TASK = ("env", *BUDGETS, "target", "backend")  # they say what the run was, and have no default to differ from
_FIRST = ("algorithm", "critic", "memory", "trunk")  # many other defaults follow these


class Change(NamedTuple):
    value: Any
    default: Any


def changed_settings(folder: Path, settings: dict[str, Any]) -> dict[str, Change]:
    """The settings that `train` must be given to repeat the run: not those whose default merely follows another."""
    facts, stored = _facts(folder, settings), plain(settings)
    given = {name: settings[name] for name in TASK if name in settings}
    defaults, changes = plain(dict(Config())), {}
    with contextlib.suppress(ConfigError):
        defaults = plain(dict(resolve(given, facts)))
    for name in dict.fromkeys([*_FIRST, *Config.model_fields]):
        if name in settings and name not in given and stored[name] != defaults[name]:
            changes[name], given[name] = Change(stored[name], defaults[name]), settings[name]
            with contextlib.suppress(ConfigError):  # it may fit only together with a later change
                defaults = plain(dict(resolve(given, facts)))
    return changes


def _facts(folder: Path, settings: dict[str, Any]) -> Facts:
    """What the defaults saw, without making the environment. The settings stand in for what no checkpoint gives."""
    try:
        facts = checkpoints.read_for_agent(folder, "best").facts
    except RunError:
        numbers = gym.spaces.Box(-1, 1, (1,))
        facts = Facts(numbers, numbers if "log_std" in settings else gym.spaces.Discrete(2))
    spec = None
    with contextlib.suppress(SurefootError):  # the package that registers it may not be installed here
        spec = registered(str(settings.get("env")))
    as_registered = spec and not (settings.get("env_kwargs") or settings.get("wrappers"))
    return dataclasses.replace(
        facts,
        time_limit=(spec.max_episode_steps if spec and as_registered else None) or settings.get("eval_max_steps"),
        is_atari=spec is not None and str(spec.entry_point).startswith("ale_py."),
        has_lives=bool(settings.get("episodic_life")),
    )
