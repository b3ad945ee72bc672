"""What one copy of an environment tells us before training: its spaces, limits and masks."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import gymnasium as gym
import numpy as np

from surefoot.envs.actions import ActionLayout
from surefoot.envs.observations import ObservationLayout
from surefoot.envs.source import user_traceback
from surefoot.errors import EnvError

MaskSource = Literal["info", "observation", "method"]
MISSING_MASK = "The action mask is missing. Give one after every reset and step."
OLD_API = (
    "The environment follows the old gym API. Return (observation, info) from reset(seed=None, options=None), and"
    " (observation, reward, terminated, truncated, info) from step(); or wrap it in Shimmy's GymV21CompatibilityV0."
)


@dataclass(frozen=True)
class Facts:
    """All that the defaults may know about an environment. Its name is not among them."""

    observation_space: gym.Space
    action_space: gym.Space
    mask_source: MaskSource | None = None
    time_limit: int | None = None
    reward_threshold: float | None = None
    vector_size: int | None = None  # the number of copies, for a ready vector environment
    has_lives: bool = False  # `info` counts them
    is_atari: bool = False
    is_jax: bool = False  # it can be compiled, and no Gymnasium wrapper is in the way

    @cached_property
    def observations(self) -> ObservationLayout:
        return ObservationLayout(self.observation_space)

    @cached_property
    def actions(self) -> ActionLayout:
        return ActionLayout(self.action_space)


def read_mask(source: MaskSource, env: Any, observation: Any, info: Mapping[str, Any]) -> Any:
    """The action mask that goes with `observation`, as the environment gives it; None if it gives none."""
    if source == "observation":
        return observation.get("action_mask")
    if source == "info":
        return info.get("action_mask")
    if isinstance(env, gym.vector.VectorEnv):
        return env.unwrapped.call("action_masks") if hasattr(env.unwrapped, "call") else env.action_masks()  # type: ignore[attr-defined]
    return env.get_wrapper_attr("action_masks")()


def inspect_env(env: Any) -> Facts:
    """Reset `env` once and report on it, refusing what cannot be trained on."""
    if isinstance(known := vars(env).get("jax_facts"), Facts):  # tracing has found these, with nothing to compile
        return known
    vector = isinstance(env, gym.vector.VectorEnv)
    names = [f"single_{role}_space" if vector else f"{role}_space" for role in ("observation", "action")]
    if missing := [name for name in names if getattr(env, name, None) is None]:
        raise EnvError(f"The environment has no {missing[0]}. Set it in __init__.")
    observation_space, action_space = (getattr(env, name) for name in names)
    observations, actions = ObservationLayout(observation_space), ActionLayout(action_space)
    try:
        result = env.reset(seed=0)
    except Exception as error:
        if isinstance(error, TypeError | ValueError) and any(sign in str(error) for sign in ("'seed'", "'options'")):
            raise EnvError(OLD_API) from error
        raise EnvError(f"The environment failed in reset():\n{user_traceback(error)}") from error
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
        raise EnvError(OLD_API)
    observations.flatten(result[0], env.num_envs if vector else 1)
    spec = env.unwrapped.get_attr("spec")[0] if vector and hasattr(env.unwrapped, "get_attr") else env.spec
    native_limit = spec and vector and spec.kwargs.get("max_episode_steps")  # make_vec leaves the spec's own as it was
    return Facts(
        observation_space,
        action_space,
        _find_mask(env, *result) if actions.sizes else None,
        native_limit or getattr(spec, "max_episode_steps", None) or _wrapped_time_limit(env),
        getattr(spec, "reward_threshold", None),
        env.num_envs if vector else None,
        "lives" in result[1] and np.asarray(result[1]["lives"]).dtype.kind in "iu",
        hasattr(env.unwrapped, "ale"),
    )


def _wrapped_time_limit(env: Any) -> int | None:
    return env.get_wrapper_attr("_max_episode_steps") if _has(env, "_max_episode_steps") else None


def _has(env: Any, name: str) -> bool:
    if isinstance(env, gym.Env):
        return env.has_wrapper_attr(name)
    call = getattr(env.unwrapped, "call", None)
    return name == "action_masks" and (all(call("has_wrapper_attr", name)) if call else hasattr(env, name))


def _find_mask(env: Any, observation: Any, info: Mapping[str, Any]) -> MaskSource | None:
    if isinstance(observation, Mapping) and "action_mask" in observation:
        return "observation"
    if "action_mask" in info:
        return "info"
    return "method" if _has(env, "action_masks") else None
