"""Code that can be recorded: a function, or an object with Stable-Baselines3's `predict`."""

import inspect
from collections.abc import Callable
from typing import Any

from surefoot import references
from surefoot.errors import ConfigError, did_you_mean

Act = Callable[..., Any]  # takes an observation, and by name `mask`, `info` and `env`
Demonstrator = Callable[[], Act]  # begins an episode


def find(reference: str) -> Any:
    """The function, class or model that `module:name` or `file.py:name` refers to."""
    home, _, name = reference.rpartition(":")
    module = references.import_home(home)
    if not hasattr(module, name):
        raise ConfigError(f"{home} has no function, class or model {name!r}.{did_you_mean(name, dir(module))}")
    return getattr(module, name)


def of_code(code: Any, sample: bool) -> Demonstrator:
    """A model or a controller. A class is made anew for each episode, and an object's `reset()` is called."""
    if hasattr(code, "predict") and not isinstance(code, type):
        return lambda: _predictor(code.predict, sample)
    if not callable(code):
        raise ConfigError(
            f"{code!r:.80} cannot be recorded. Give a run, an Agent, a function from an observation to an action, or a"
            " model with predict()."
        )
    if sample:
        raise ConfigError("sample has no effect on a function, which chooses for itself. Leave it out.")

    def begin() -> Act:
        controller = code() if isinstance(code, type) else code
        if callable(reset := getattr(controller, "reset", None)):
            reset()
        return _with_what_it_names(controller)

    return begin


def _predictor(predict: Callable[..., Any], sample: bool) -> Act:
    call, state, first = _with_what_it_names(predict), None, True

    def act(observation: Any, mask: Any, **_: Any) -> Any:
        nonlocal state, first
        action, state = call(
            observation, state=state, episode_start=[first], deterministic=not sample, action_masks=mask
        )
        first = False
        return action

    return act


def _with_what_it_names(function: Callable[..., Any]) -> Act:
    """`function`, given those of the offered keywords that it names, and the observation as its first other one."""
    try:
        names = list(inspect.signature(function).parameters)
    except ValueError:  # compiled code may have no signature
        names = []

    def call(observation: Any, **offered: Any) -> Any:
        place = next((place for place, name in enumerate(names) if name not in offered), 0)
        before, after = names[:place], (name for name in names[place + 1 :] if name in offered)
        return function(*(offered[name] for name in before), observation, **{name: offered[name] for name in after})

    return call
