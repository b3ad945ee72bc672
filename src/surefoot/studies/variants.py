"""What is compared: every combination of the presets, algorithms and values that were asked for."""

import dataclasses
import itertools
import math
import time
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from surefoot import references
from surefoot.config.defaults import resolve
from surefoot.config.layers import ConfigLike, Request, gather
from surefoot.config.relevance import ignored_settings, refuse_ignored
from surefoot.config.settings import BUDGETS, Config, group_of
from surefoot.envs.probe import Facts
from surefoot.envs.source import Source
from surefoot.errors import ConfigError, UntrustedError
from surefoot.studies.trials import Recipe
from surefoot.training.setup import prepare, require_same_spaces
from surefoot.training.view import View

MAX_VARIANTS = 64
_SAME_FOR_ALL = ("env", "seed", "out", "target", "checkpoint_seconds", "ray", *BUDGETS)


@dataclass(frozen=True)
class Variant:
    """One of the things compared: how to train it, and what that resolves to."""

    name: str
    recipe: Recipe
    config: Config
    facts: Facts
    unread: dict[str, str]  # the typed settings that it would ignore, each with the reason


class Choice(NamedTuple):
    """A variant as it was asked for. `preset` counts as a setting here."""

    label: str  # the user's name for `own`, if there is one
    own: dict[str, Any]
    varied: dict[str, Any]

    def name(self, without: Container[str] = ()) -> str:
        words = [
            str(value) if name in ("preset", "algorithm") else f"{name}={shown(value)}"
            for name, value in self.varied.items()
            if name not in without
        ]
        return " ".join([self.label, *words]).strip()


def choices_of(algorithms: Any, presets: Any, vary: Any, variants: Any) -> list[Choice]:
    """Every combination of the named variants, the presets, the algorithms and the varied values."""
    if not isinstance(vary, Mapping | None):
        raise ConfigError('vary must map settings to their values, as in vary={"clip": [0.1, 0.2]}.')
    variants = {"": {}} if variants is None else variants
    if not (isinstance(variants, Mapping) and variants and all(isinstance(v, Mapping) for v in variants.values())):
        raise ConfigError('variants must map names to settings, as in variants={"wide": {"hidden": [256, 256]}}.')
    listed = [(name, values) for name, values in (("preset", presets), ("algorithm", algorithms)) if values is not None]
    listed += (vary or {}).items()
    names = [name for name, _ in listed] + list({name: None for own in variants.values() for name in own})
    for name in names:
        if names.count(name) > 1:
            raise ConfigError(f"{name} is varied twice. List all its values in one place.")
        refuse_unfair(name)
    axes = [[(name, value) for value in listed_values(name, values)] for name, values in listed]
    if len(variants) * math.prod(map(len, axes)) > MAX_VARIANTS:
        raise ConfigError(f"That makes more than {MAX_VARIANTS} variants. Vary fewer settings, or list fewer values.")
    return [
        Choice(str(label), dict(own), dict(point))
        for label, own in variants.items()
        for point in itertools.product(*axes)
    ]


def refuse_unfair(name: str) -> None:
    """Raise if a setting must be the same for all that are compared."""
    if name in _SAME_FOR_ALL or (name in Config.model_fields and group_of(name) == "evaluation"):
        raise ConfigError(f"{name} cannot be varied: a fair comparison has one for all. Give it a single value.")


def listed_values(name: str, values: Any) -> list[Any]:
    if isinstance(values, str):
        values = [value.strip() for value in values.split(",") if value.strip()]
    values = list(values) if isinstance(values, Iterable) and not isinstance(values, Mapping) else [values]
    if not values:
        raise ConfigError(f"{name} is varied over no values. List some, with commas between them.")
    return values


def expand(choices: list[Choice], file: ConfigLike | None, common: dict[str, Any]) -> list[Variant]:
    """The variants. Each takes the settings that it reads, and a setting that none reads is refused."""
    if both := [name for name in choices[0].varied if name in common]:
        raise ConfigError(f"{both[0]} is both varied and given one value for all. Leave out one or the other.")
    made = [make_variant(choice, file, common) for choice in choices]
    if unread := [name for name in made[0].unread if all(name in variant.unread for variant in made)]:
        raise ConfigError(f"{unread[0]} would be ignored by every variant: {made[0].unread[unread[0]]}. Leave it out.")
    return _distinct(made)


def make_variant(
    choice: Choice, file: ConfigLike | None, common: dict[str, Any], facts: Facts | None = None
) -> Variant:
    """Given the environment's `facts`, no environment is made."""
    typed = common | choice.own | choice.varied
    preset = typed.pop("preset", None)
    try:
        written = gather(None, file, typed).settings
        config, facts = _as_trained(gather(preset, None, written), facts)
        refuse_ignored(config, choice.own, bool(facts.actions.bounded))
    except ConfigError as error:
        raise ConfigError(f"With {choice.name()}: {error}") if choice.name() else error from None
    ignored = ignored_settings(config, bool(facts.actions.bounded))
    unread = {name: ignored[name] for name in typed if name in ignored}
    left_out = (*ignored, "seed", "out", "ray")
    recipe = Recipe(preset, {name: value for name, value in written.items() if name not in left_out})
    return Variant(choice.name(without=unread) or preset or config.algorithm, recipe, config, facts, unread)


def _as_trained(request: Request, facts: Facts | None) -> tuple[Config, Facts]:
    """The settings that `train` comes to, with those that follow from `start_from`."""
    if (folder := request.settings.get("start_from")) is None:
        return _rehearse(request.settings, facts)
    from surefoot.training import start

    try:
        request, source = start.inherit(request, trusted=False)
    except UntrustedError:  # whose remedy is a flag that studies lack
        raise ConfigError(
            f"{folder} was trained with code that is not built in. Name its environment, and any encoder, again."
        ) from None
    config, facts = _rehearse(request.settings, facts)
    require_same_spaces(source.facts, facts, "the environment")
    return start.cautious(config, request.settings), facts


def _rehearse(settings: dict[str, Any], facts: Facts | None) -> tuple[Config, Facts]:
    """Set a run up as `train` would, so that whatever it refuses is refused now."""
    settings = settings | {"ray": None}  # that is the study's, and a trial runs on one node
    if facts is not None:
        return resolve(settings, facts, facts.vector_size), facts
    asked = Config(**settings)
    if asked.env is None:
        raise ConfigError("Name an environment, as in: surefoot compare CartPole-v1 --algorithms ppo,a2c")
    if any(Source(env).is_instance for env in (asked.env, asked.eval_env)):
        raise ConfigError("Each trial needs environments of its own. Pass an id, or a function that makes one.")
    if asked.encoder is not None:
        references.load_callable(asked.encoder, {}, "encoder")
    with prepare(Request(settings, typed=[]), View(), None, time.monotonic()) as setup:
        return setup.config, setup.facts


def shown(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{','.join(map(shown, value))}]"
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{key}:{shown(item)}" for key, item in value.items()) + "}"
    if callable(value):
        return getattr(value, "__name__", type(value).__name__).strip("<>")
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def _distinct(variants: list[Variant]) -> list[Variant]:
    """One of each: an algorithm that ignores the varied setting runs once. Namesakes, such as lambdas, get numbers."""
    kept: list[Variant] = []
    for variant in variants:
        if all(variant.recipe != other.recipe for other in kept):
            kept.append(variant)
    names = [variant.name for variant in kept]
    return [
        variant
        if names.count(variant.name) == 1
        else dataclasses.replace(variant, name=f"{variant.name} ({names[: index + 1].count(variant.name)})")
        for index, variant in enumerate(kept)
    ]
