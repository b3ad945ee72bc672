"""The ways in: from an id, a reference, a callable or an instance to a Gymnasium environment."""

import importlib
import inspect
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from types import ModuleType
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from surefoot import references
from surefoot.envs import atari
from surefoot.envs.jax_sources import GYMNAX, from_gymnax, is_jax_env
from surefoot.envs.wrappers import OWN
from surefoot.errors import BOX2D, ConfigError, EnvError, SurefootError, did_you_mean


@dataclass(frozen=True)
class Source:
    """Makes copies of one environment. It travels to workers, which resolve references for themselves."""

    env: Any
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    wrappers: tuple[Any, ...] = ()

    @property
    def is_instance(self) -> bool:
        """Whether the user made the environment, so that it cannot be copied and is not ours to close."""
        return not isinstance(self.env, str | type) and hasattr(self.env, "step")

    @property
    def name(self) -> str:
        """The id, reference or placeholder that stands for the environment."""
        return self.env if isinstance(self.env, str) else references.describe(self.env)

    @property
    def game(self) -> dict[str, Any] | None:
        """The keywords of the Atari game that the id names, if it shows its screen."""
        is_id = isinstance(self.env, str) and self.env.rpartition(":")[0] in ("", "ale_py")
        return atari.screen_game(registered(self.env.rpartition(":")[2]), self.kwargs) if is_id else None

    def make(self, index: int = 0, **extra: Any) -> Any:
        """Copy number `index`, wrapped. A factory with a parameter called `index` is told that number."""
        kwargs, wrappers = {**self.kwargs, **extra}, self.wrappers
        try:
            if game := replace(self, kwargs=kwargs).game:
                kwargs, wrappers = preprocessed(game, kwargs, wrappers)
            if self.is_instance and kwargs:
                raise ConfigError("env_kwargs cannot reach an environment that is already made. Pass a callable.")
            env = self.env if self.is_instance else self._factory(index)(**kwargs)
            if is_jax_env(env):
                env = self._from_jax(env)
            for wrapper in wrappers:
                env = self._wrapped(env, wrapper)
        except SurefootError:
            raise
        except gym.error.DependencyNotInstalled as error:
            if getattr(error.__cause__, "name", None) == "Box2D":  # Gymnasium's own advice fails on Python 3.14
                raise EnvError(f"{self.name} needs Box2D. With a C++ compiler, this builds it: {BOX2D}") from error
            raise EnvError(f"{self.name} needs a package that is missing: {error}") from error
        except Exception as error:
            if isinstance(error, TypeError) and kwargs and "unexpected keyword" in str(error):
                raise ConfigError(f"env_kwargs do not fit {self.name}: {error}") from error
            raise EnvError(f"Making {self.name} failed:\n{user_traceback(error)}") from error
        if not isinstance(env, gym.Env | gym.vector.VectorEnv):
            if hasattr(env, "env_method"):
                raise EnvError(
                    f"{self.name} gave one of Stable-Baselines3's vector environments. Give a function that makes one"
                    " copy instead: Surefoot makes the others, and normalizes their observations."
                )
            raise EnvError(
                f"{self.name} gave a {type(env).__name__}, not a gymnasium.Env. Subclass gymnasium.Env; for an"
                " environment of the old gym package, use Shimmy's GymV21CompatibilityV0."
            )
        return env

    def _from_jax(self, made: Any) -> gym.Env:
        """gymnax gives no thresholds, so its ports of Gymnasium's tasks take those of the originals."""
        from surefoot.envs.jax_env import JaxEnv
        from surefoot.envs.jax_gymnasium import JaxAsGymnasium

        original = gym.registry.get(self.name.removeprefix(GYMNAX)) if self.name.startswith(GYMNAX) else None
        return JaxAsGymnasium(JaxEnv(made, original.reward_threshold if original else None))

    def _wrapped(self, env: Any, wrapper: Any) -> Any:
        wrap, keywords = _wrapper(wrapper, isinstance(env, gym.vector.VectorEnv))
        try:
            return wrap(env, **keywords)
        except SurefootError, gym.error.DependencyNotInstalled:
            raise
        except Exception as error:
            name = getattr(wrap, "__name__", None) or references.describe(wrap)
            if isinstance(error, TypeError) and (misfit := _misfit(wrap, keywords)):
                raise ConfigError(f"The keywords of the {name} wrapper do not fit it: {misfit}") from error
            raise EnvError(f"Making {self.name} failed in the {name} wrapper:\n{user_traceback(error)}") from error

    def _factory(self, index: int) -> Callable[..., Any]:
        target = self.env
        if isinstance(target, str) and target.startswith(GYMNAX) and target.count(":") == 1:
            return lambda **kwargs: from_gymnax(target.removeprefix(GYMNAX), **kwargs)
        if isinstance(target, str):
            home, _, name = target.rpartition(":")
            module = references.import_home(home) if home else None
            if not callable(target := getattr(module, name, None)):
                spec = find_spec(name, module)
                return lambda **kwargs: gym.make(spec.id, **{"disable_env_checker": True, **kwargs})
        if _wants_index(target) and "index" not in self.kwargs:
            return lambda **kwargs: target(index=index, **kwargs)
        return target


def preprocessed(
    game: dict[str, Any], kwargs: dict[str, Any], wrappers: tuple[Any, ...]
) -> tuple[dict[str, Any], tuple[Any, ...]]:
    """Keywords and wrappers that give a game the standard preprocessing, unless the user has brought Gymnasium's."""
    targets = [getattr(target, "__name__", target) for target, _ in map(split_wrapper, wrappers)]
    if "AtariPreprocessing" in targets:
        return kwargs, wrappers
    place = targets.index("Atari") if "Atari" in targets else 0
    wrappers = wrappers if "Atari" in targets else ("Atari", *wrappers)
    own, skip = dict(split_wrapper(wrappers[place])[1]), atari.frame_skip(game)
    if kwargs.get("obs_type") == "rgb":
        own.setdefault("grayscale", False)
    if skip is not None and skip >= 1:  # the wrapper skips in the game's place, since it must see the last two frames
        own["skip"] = skip if own.get("skip") is None else own["skip"]
        if kwargs.get("frameskip", 1) not in (1, own["skip"]):
            raise ConfigError(f"frameskip={skip} contradicts skip={own['skip']} of the Atari wrapper. Give only one.")
        kwargs = kwargs | {"frameskip": 1}
    kwargs = {"obs_type": "grayscale" if own.get("grayscale", True) else "rgb"} | kwargs
    return kwargs, (*wrappers[:place], {"Atari": own}, *wrappers[place + 1 :])


def _misfit(wrap: Callable[..., Any], keywords: Mapping[str, Any]) -> str | None:
    """Why a wrapper cannot be called with an environment and these keywords, and what it takes; None if it can."""
    try:
        signature = inspect.signature(wrap)
    except TypeError, ValueError:  # compiled code may have none
        return None
    try:
        signature.bind(None, **keywords)
    except TypeError as error:
        return f"{error}. It takes {', '.join(list(signature.parameters)[1:]) or 'none'}."
    return None


def _wants_index(factory: Callable[..., Any]) -> bool:
    """Whether it has a parameter `index` that is open for a copy's number, unlike `index="S&P 500"`."""
    parameter = inspect.signature(factory).parameters.get("index")
    if parameter is None or "index" in getattr(factory, "keywords", ()):
        return False
    return parameter.default is parameter.empty or isinstance(parameter.default, int | None)


def registered(name: str) -> EnvSpec | None:
    """The registered environment called `name`; its newest version if the name has none."""
    if name not in gym.registry and ":" not in name:
        atari.register_games(name)
    if name in gym.registry:
        return gym.registry[name]
    versions = [spec for spec in gym.registry.values() if spec.id.rpartition("-v")[0] == name]
    return max(versions, key=lambda spec: spec.version or 0, default=None)


def find_spec(name: str, module: ModuleType | None) -> EnvSpec:
    """As `registered`, but an unknown name is an error that offers near ids, and near names in `module`."""
    if spec := registered(name):
        return spec
    near = did_you_mean(name, [*gym.registry, *(dir(module) if module else ())])
    package = "" if module else f" If a package registers it, name that too, as in package:{name}."
    raise EnvError(
        f"Unknown environment {name!r}.{near}{package} Name your own as module:Id, module:factory or"
        " path/to/file.py:factory."
    )


def split_wrapper(wrapper: Any) -> tuple[Any, Mapping[str, Any]]:
    """A wrapper's name or callable, and its keywords."""
    if isinstance(wrapper, Mapping) and len(wrapper) == 1:
        ((wrapper, keywords),) = wrapper.items()
    else:
        keywords = None
    if not (isinstance(wrapper, str) or callable(wrapper)) or not isinstance(keywords, Mapping | None):
        raise ConfigError(f"{wrapper!r:.80} is not a wrapper. Write a name, or {{name: {{keyword: value}}}}.")
    return wrapper, keywords or {}


def _wrapper(wrapper: Any, vector: bool) -> tuple[Callable[..., Any], Mapping[str, Any]]:
    target, keywords = split_wrapper(wrapper)
    home = importlib.import_module("gymnasium.wrappers.vector") if vector else gym.wrappers
    known = home.__all__
    if target in known:
        return getattr(home, target), keywords
    return references.load_callable(target, dict.fromkeys(known) | ({} if vector else OWN), "wrapper"), keywords


def user_traceback(error: BaseException) -> str:
    """The traceback of an error in a user's code, without our own frame that called it."""
    frames = error.__traceback__
    return "".join(traceback.format_exception(type(error), error, frames and frames.tb_next)).rstrip()
