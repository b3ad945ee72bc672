"""The plan of a comparison: the variants, with the same seeds, budget and evaluation for each."""

import dataclasses
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from surefoot.config.layers import ConfigLike, gather
from surefoot.config.presets import preset_settings
from surefoot.config.settings import BUDGETS, Config
from surefoot.envs.source import Source
from surefoot.errors import ConfigError
from surefoot.studies.trials import Recipe
from surefoot.studies.variants import Choice, Variant, expand
from surefoot.training.budget import budget_in_words

DEFAULT_STEPS = 200_000
EVALUATIONS = 20
MAX_SEEDS = 1000
_EPISODES = {"eval_episodes": 16, "score_episodes": 32}


@dataclass(frozen=True)
class Plan:
    """What to run. `notes` say what was decided for the user."""

    variants: list[Variant]
    seeds: list[int]
    target: float | None
    notes: list[str]
    search: dict[str, Any] = dataclasses.field(default_factory=dict)  # what else decides a study of `tune`

    @property
    def title(self) -> str:
        config = self.variants[0].config
        budget = budget_in_words(dict(config))
        return f"{Source(config.env).name}, {budget}, {len(self.seeds)} seed{'s' * (len(self.seeds) > 1)}"


def make_plan(
    choices: list[Choice], seeds: Any, preset: str | None, file: ConfigLike | None, keywords: dict[str, Any]
) -> Plan:
    """Check everything, and settle what the user left open in the same way for every variant."""
    asked = Config(**gather(None, file, keywords).settings)
    if asked.minutes is not None:
        raise ConfigError(
            "minutes would count compiling against whichever trial comes first. Give steps; the chart and the table"
            " also compare by seconds of training."
        )
    if asked.eval_every == 0 or asked.score_episodes == 0:
        raise ConfigError("A comparison rests on evaluations and scores. Leave out eval_every=0 and score_episodes=0.")
    chosen_seeds = _seeds(seeds, asked.seed, "seed" in keywords)
    common = keywords | {"target": None} | ({"preset": preset} if preset else {})
    presets = [(choice.own | choice.varied).get("preset", preset) for choice in choices]
    of_presets = [preset_settings(name) if name else {} for name in presets]
    if asked.env is None and len({given.get("env") for given in of_presets}) > 1:
        raise ConfigError("These presets are for different environments. Name one environment to run them all on.")
    if not (asked.steps or asked.iterations):
        common |= _budget(of_presets)
    variants = expand(choices, file, common)
    backend_varies = any("backend" in choice.own | choice.varied for choice in choices)
    if len({variant.config.backend for variant in variants}) > 1 and not backend_varies:
        variants = expand(choices, file, common | {"backend": "gymnasium"})

    lengths = {_steps_at_most(variant.config) for variant in variants}
    evaluation = _EPISODES | {"eval_every": math.ceil(min(lengths) / EVALUATIONS)}
    evaluation |= {name: value for name, value in asked.given().items() if name in evaluation and value != "auto"}
    notes = _unread_notes(variants)
    if len(lengths) > 1:
        notes.append("These variants take different numbers of steps an iteration. For equal steps, give steps.")
    if idle := [variant.name for variant in variants if variant.config.critic_warmup >= _steps_at_most(variant.config)]:
        notes.append(f"The policy of {', '.join(idle)} never moves. Give a critic_warmup below the budget.")
    return Plan(
        [with_settings(variant, evaluation) for variant in variants],
        chosen_seeds,
        _target(of_presets, variants[0]) if asked.target is None else asked.target,
        notes,
    )


def with_settings(variant: Variant, settings: dict[str, Any]) -> Variant:
    """The variant with more settings, which change no other setting of it."""
    recipe = Recipe(variant.recipe.preset, variant.recipe.settings | settings)
    return dataclasses.replace(variant, recipe=recipe, config=variant.config.model_copy(update=settings))


def _seeds(seeds: Any, first: int, first_was_typed: bool) -> list[int]:
    if isinstance(seeds, int) and not isinstance(seeds, bool) and 1 <= seeds <= MAX_SEEDS:
        return list(range(first, first + seeds))
    if isinstance(seeds, Iterable) and not isinstance(seeds, str):
        if first_was_typed:
            raise ConfigError("seed is the first of a number of seeds, and these are listed. Leave seed out.")
        listed = [Config(seed=seed).seed for seed in seeds]
        if 1 <= len(listed) == len(set(listed)) <= MAX_SEEDS:
            return listed
    raise ConfigError(
        f"seeds cannot be {seeds!r:.80}. Give how many, from 1 to {MAX_SEEDS:,}, or list different ones, as in 1,2,3."
    )


def _budget(of_presets: list[dict[str, Any]]) -> dict[str, Any]:
    budgets = [{name: given[name] for name in BUDGETS if given.get(name)} for given in of_presets]
    if any(budget != budgets[0] for budget in budgets):
        raise ConfigError("These presets have different budgets. Give one for all, as in: --steps 1e6")
    return budgets[0] or {"steps": DEFAULT_STEPS}


def _steps_at_most(config: Config) -> int:
    assert config.most_steps is not None  # a study refuses minutes
    return config.most_steps


def _target(of_presets: list[dict[str, Any]], variant: Variant) -> float | None:
    """The presets' own, on their own environment; or else the environment's threshold."""
    targets = {given.get("target") if given.get("env") == variant.config.env else None for given in of_presets}
    if len(targets) == 1 and None not in targets:
        return targets.pop()
    return variant.facts.reward_threshold if variant.config.eval_env is None else None


def _unread_notes(variants: list[Variant]) -> list[str]:
    names = dict.fromkeys(name for variant in variants for name in variant.unread)
    return [
        f"{name} does not apply to {', '.join(variant.name for variant in variants if name in variant.unread)}."
        for name in names
    ]
