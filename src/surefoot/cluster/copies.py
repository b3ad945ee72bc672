"""A run's training copies, shared out among Ray actors. Whatever they are asked crosses the network once."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from surefoot.cluster.actors import MAX_LOSSES, Actor, Crew, LostError
from surefoot.cluster.connection import alert, connected, total_cores
from surefoot.cluster.share import Share
from surefoot.config.settings import Config
from surefoot.envs.probe import Facts
from surefoot.envs.source import Source
from surefoot.envs.workers import can_travel, registrations
from surefoot.errors import ConfigError, EnvError
from surefoot.policy.network import Network
from surefoot.policy.player import Policy
from surefoot.runs.trust import CODE
from surefoot.training.episodes import Played


@contextlib.contextmanager
def open_copies(source: Source, facts: Facts, config: Config) -> Iterator["RemoteCopies"]:
    """Connect to Ray and start the actors. They make their copies while the caller goes on."""
    if source.is_instance or facts.vector_size is not None or not can_travel(source):
        raise ConfigError(
            f"{source.name} cannot be sent to Ray's actors. Pass a function that makes one copy of the environment and"
            " holds no open file, socket or lock."
        )
    if config.ray_actors != "auto" and config.ray_actors > config.num_envs:
        raise ConfigError(
            f"ray_actors={config.ray_actors} is more than num_envs={config.num_envs}, and each actor needs a copy."
            " Raise num_envs, or lower ray_actors."
        )
    assert config.ray is not None
    with connected(config.ray), contextlib.closing(Crew([source])) as crew:
        yield RemoteCopies(crew, source, facts, config)


class RemoteCopies:
    """Each actor holds one of the `shares`. One that is lost is replaced, and the new one is asked the same."""

    def __init__(self, crew: Crew, source: Source, facts: Facts, config: Config) -> None:
        self.facts, self.size, self._crew = facts, config.num_envs, crew
        count = min(total_cores(), self.size) if config.ray_actors == "auto" else config.ray_actors
        self.shares = [range(self.size * number // count, self.size * (number + 1) // count) for number in range(count)]
        plain_facts = dataclasses.replace(facts)  # without its cached layouts
        self._make = functools.partial(Share, source, registrations(source), plain_facts, _without_code(config))
        self._adopted: tuple[Network, Config] | None = None
        for number in range(count):
            self._hire(number)

    def describe(self) -> str:
        """Where the copies run."""
        actors, nodes = len(self.shares), len({actor.node for actor in self._crew.actors.values()})
        return f"Gymnasium in {actors} Ray actor{'s' * (actors > 1)} on {nodes} node{'s' * (nodes > 1)}"

    def adopt(self, network: Network, config: Config) -> None:
        """Tell the actors, and any that replace them, what is going to act."""
        self._adopted = network, _without_code(config)
        for actor in self._crew.actors.values():
            actor.tell("adopt", *self._adopted)

    def ask(self, method: str, arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
        """Call a method of every `Share`, each with arguments of its own."""
        answers, losses = {}, [0] * len(arguments)
        for number, own in enumerate(arguments):
            self._crew.actors[number].ask(method, *own)
        while self._crew.busy:
            for number in self._crew.ready():
                try:
                    answers[number] = self._crew.actors[number].answer()
                except LostError as error:
                    losses[number] += 1
                    self._replace(number, losses[number], error).ask(method, *arguments[number])
        return [answers[number] for number in range(len(arguments))]

    def call(self, method: str, *args: Any, **kwargs: Any) -> list[Any]:
        """Call a method of every copy."""
        return list(itertools.chain(*self.ask("call", [(method, args, kwargs)] * len(self.shares))))

    def play(self, policy: Policy, seeds: np.ndarray, max_steps: int) -> Played:
        """One greedy episode for each seed. They are dealt out to the actors in turn."""
        count = len(self.shares)
        parts: list[Played] = self.ask("play", [(policy, seeds[first::count], max_steps) for first in range(count)])
        returns, lengths = np.zeros(len(seeds)), np.zeros(len(seeds), int)
        for first, part in enumerate(parts):
            returns[first::count], lengths[first::count] = part.returns, part.lengths
        cut, advances = sum(part.cut for part in parts), max(part.advances for part in parts)
        return Played(returns, lengths, cut, advances, np.concatenate([part.touched for part in parts]))

    def _hire(self, number: int) -> Actor:
        actor = self._crew.hire(number, functools.partial(self._make, self.shares[number]))
        if self._adopted:
            actor.tell("adopt", *self._adopted)
        return actor

    def _replace(self, number: int, losses: int, error: LostError) -> Actor:
        share = self.shares[number]
        name = f"The Ray actor of copies {share[0]} to {share[-1]}"
        if losses == MAX_LOSSES:
            raise EnvError(error.verdict(name))
        alert(f"{name} was lost. A new one takes over, with new episodes.")
        return self._hire(number)


def _without_code(config: Config) -> Config:
    """An objective, or an environment for evaluation, stays here, and need not be able to travel."""
    return Config(**{name: value for name, value in config if name not in CODE})
