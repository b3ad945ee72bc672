"""The plan of a tuning study: where it starts, what it searches, and what its winner is held against."""

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from surefoot.config.layers import ConfigLike, gather
from surefoot.config.relevance import effective_settings
from surefoot.config.settings import Config, group_of
from surefoot.errors import ConfigError, did_you_mean
from surefoot.studies.plan import Plan, make_plan, with_settings
from surefoot.studies.search import rung_steps
from surefoot.studies.space import Choices, Point, Range, Space, SpaceLike, default_space, read_space
from surefoot.studies.variants import Choice, Variant, listed_values, make_variant

MAX_RUNGS = 6
WINNER, START, DEFAULTS = "winner", "start", "defaults"
_LEARNING = ("advantages", "objective", "optimizer", "network")
_EVALUATION = ("eval_every", "eval_episodes", "score_episodes")
_REHEARSED = ("env_kwargs", "wrappers", "backend", "encoder")  # only setting a run up shows whether a value works


@dataclass(frozen=True)
class TuningPlan:
    """`start` plans the starting settings on the fresh seeds, and `given` are those settings, preset and all."""

    start: Plan
    given: dict[str, Any]
    space: Space
    seed: int  # of every trial of the search
    rungs: list[int]

    @property
    def first_point(self) -> Point:
        config = self.start.variants[0].config
        values = dict(config) | {"critic_learning_rate": config.critic_learning_rate or config.learning_rate}
        return {name: dimension.nearest(values[name]) for name, dimension in self.space.items()}

    def variant(self, values: dict[str, Any], rehearse: bool = False) -> Variant:
        """The starting settings with `values`, less what would then be ignored."""
        return make_variant(Choice("", {}, values), self.given, {}, None if rehearse else self.start.variants[0].facts)

    def trial(self, values: dict[str, Any]) -> Variant:
        """The same for the search: evaluated as in the re-run, and with what the rules choose for all the rungs."""
        variant, start = self.variant(values), self.start.variants[0]
        settings = {name: start.recipe.settings[name] for name in _EVALUATION} | {"target": None}
        effective = effective_settings(variant.config, bool(variant.facts.actions.bounded))
        whole, pinned = {name: effective[name] for name in effective if group_of(name) in _LEARNING}, dict[str, Any]()
        while True:  # to pin one setting can change what the rules choose for another
            at_first = self.variant(values | pinned | {"steps": self.rungs[0]}).config
            differing = {name: value for name, value in whole.items() if value != getattr(at_first, name)}
            if differing.keys() <= pinned.keys():
                break
            pinned |= differing
        settings |= pinned
        if variant.config.critic and variant.config.critic_warmup:
            settings["critic_warmup"] = variant.config.critic_warmup
        return with_settings(variant, settings)

    def file_settings(self, values: dict[str, Any]) -> dict[str, Any]:
        """What `train` needs to train with `values`."""
        return self.variant(values).recipe.settings

    @property
    def rivals(self) -> dict[str, dict[str, Any]]:
        """What the winner is held against: the defaults, and the starting settings if those differ."""
        start = self.file_settings({})
        task = {name: value for name, value in start.items() if _sets_the_task(name)}
        return ({START: start} if start.keys() != task.keys() else {}) | {DEFAULTS: task}

    def rerun(self, values: dict[str, Any]) -> Plan:
        """The comparison of `values` with the rivals, on the fresh seeds."""
        common = {name: value for name, value in self.rivals[DEFAULTS].items() if name not in values}
        choices = [
            Choice(label, {name: value for name, value in settings.items() if name not in common}, {})
            for label, settings in ({WINNER: self.file_settings(values)} | self.rivals).items()
        ]
        return make_plan(choices, self.start.seeds, None, common, {"target": self.start.target})


def _sets_the_task(name: str) -> bool:
    """Whether a setting says what is learned, by which algorithm and with what means, and not how."""
    return group_of(name) in ("run", "stepping", "evaluation")


def make_tuning_plan(
    space: SpaceLike | None,
    hold: Iterable[str],
    rungs: int,
    seeds: Any,
    preset: str | None,
    file: ConfigLike | None,
    keywords: dict[str, Any],
) -> TuningPlan:
    """Check everything, so that no trial fails for a reason that could be known now."""
    if type(rungs) is not int or not 1 <= rungs <= MAX_RUNGS:
        raise ConfigError(f"rungs cannot be {rungs!r}. Give 1 to {MAX_RUNGS}; with 1, no trial is pruned.")
    own_space = None if space is None else read_space(space)
    request = gather(preset, file, keywords)
    asked = Config(**request.settings)
    if asked.env is None and asked.start_from is None:
        raise ConfigError("Name an environment, as in: surefoot tune Pendulum-v1 --minutes 3")
    if asked.iterations or asked.minutes:
        raise ConfigError("Trials are compared at equal steps. Give each trial's budget as in: --steps 2e5")
    typed = {name: request.settings[name] for name in keywords if name not in ("seed", "out")}
    start = make_plan([Choice("", {}, {})], seeds, None, request.settings | {"seed": asked.seed + 1}, typed)
    if asked.seed in start.seeds:
        raise ConfigError(f"The search trains on seed {asked.seed}, so that one is not fresh. List other seeds.")
    config = start.variants[0].config
    assert config.steps is not None
    steps = rung_steps(config.steps, rungs, config.critic_warmup + config.steps_per_iteration)
    given = {name: value for name, value in request.settings.items() if name != "target"}  # the rules read it
    plan = TuningPlan(start, given | {"steps": config.steps}, {}, asked.seed, steps)

    chosen = _without(own_space or default_space(start.variants[0]), hold)
    obstacles = {name: why for name in chosen if (why := _obstacle(plan, chosen, name))}
    if own_space and obstacles:
        raise ConfigError(f"In the search space: {next(iter(obstacles.values()))}")
    chosen = {name: dimension for name, dimension in chosen.items() if name not in obstacles}
    if not chosen:
        raise ConfigError("Nothing is left to search. Hold fewer settings, or name some, as in: --search clip=0.1..0.4")
    search = {"command": "tune", "seed": asked.seed, "rungs": steps}
    search |= {f"search of {name}": _described(dimension) for name, dimension in chosen.items()}
    return dataclasses.replace(plan, start=dataclasses.replace(start, search=search), space=chosen)


def _described(dimension: Range | Choices) -> Any:
    return list(dimension.examples) if isinstance(dimension, Choices) else str(dimension)


def _without(space: Space, hold: Iterable[str]) -> Space:
    held = [str(name).replace("-", "_") for name in listed_values("hold", hold)] if hold else []
    for name in held:
        if name not in space:
            raise ConfigError(f"{name} is not searched, so there is no need to hold it.{did_you_mean(name, space)}")
    return {name: dimension for name, dimension in space.items() if name not in held}


def _obstacle(plan: TuningPlan, space: Space, name: str) -> str | None:
    """Why an end or a choice of a setting can work neither alone nor beside any one value of another."""
    others = [{other: value} for other in space if other != name for value in space[other].examples]
    for value in space[name].examples:
        reasons = []
        for other in [{}, *others]:
            try:
                if not (reason := plan.variant(other | {name: value}, name in _REHEARSED).unread.get(name)):
                    break
                reasons.append(f"{name} would be ignored: {reason}. Leave it out.")
            except ConfigError as error:
                reasons.append(str(error))
        else:
            return reasons[0]
    return None
