"""Surefoot turns a Gymnasium environment into a trained policy, with PPO and its relatives.

Names load on first use, so that worker processes and `surefoot --help` never import JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

import gymnasium

if TYPE_CHECKING:
    from surefoot.config.presets import presets as presets
    from surefoot.config.settings import Config as Config
    from surefoot.envs.check import check as check
    from surefoot.errors import SurefootError as SurefootError
    from surefoot.imitation.cloning import imitate as imitate
    from surefoot.imitation.recording import record as record
    from surefoot.insight.explain import explain as explain
    from surefoot.insight.report import report as report
    from surefoot.insight.watch import watch as watch
    from surefoot.learning import advantages as advantages
    from surefoot.learning import objectives as objectives
    from surefoot.policy.agent import Agent as Agent
    from surefoot.policy.agent import load as load
    from surefoot.runs.doctor import doctor as doctor
    from surefoot.runs.export import export as export
    from surefoot.runs.folder import Run as Run
    from surefoot.studies.compare import compare as compare
    from surefoot.studies.tune import tune as tune
    from surefoot.training.api import evaluate as evaluate
    from surefoot.training.api import resume as resume
    from surefoot.training.api import train as train
    from surefoot.training.loop import Iteration as Iteration

__version__ = "0.1.0.dev0"

_HOMES = {
    "Agent": "policy.agent",
    "Config": "config.settings",
    "Iteration": "training.loop",
    "Run": "runs.folder",
    "SurefootError": "errors",
    "compare": "studies.compare",
    "tune": "studies.tune",
    "check": "envs.check",
    "evaluate": "training.api",
    "explain": "insight.explain",
    "doctor": "runs.doctor",
    "export": "runs.export",
    "imitate": "imitation.cloning",
    "record": "imitation.recording",
    "report": "insight.report",
    "watch": "insight.watch",
    "load": "policy.agent",
    "presets": "config.presets",
    "resume": "training.api",
    "train": "training.api",
}
_MODULES = {"advantages": "learning.advantages", "objectives": "learning.objectives"}
__all__ = [*_HOMES, *_MODULES]

gymnasium.register("surefoot/Corridor-v0", "surefoot.envs.corridor:Corridor", max_episode_steps=40, reward_threshold=34)


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"surefoot.{_MODULES[name]}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"surefoot.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'surefoot' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
