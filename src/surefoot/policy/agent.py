"""The Agent: a trained policy that takes an environment's own observations and gives its own actions."""

import copy
import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import gymnasium as gym
import numpy as np

from surefoot.config.settings import Config
from surefoot.envs.observations import Observation
from surefoot.envs.probe import Facts
from surefoot.envs.source import Source
from surefoot.errors import ConfigError, EnvError
from surefoot.machine import prepare_jax
from surefoot.platforms import keep_to_cpu
from surefoot.policy.holding import Holder
from surefoot.policy.network import LOG_STD, Network
from surefoot.policy.player import Policy
from surefoot.runs import checkpoints, trust
from surefoot.runs.folder import Run


class Agent:
    """A policy with all that it was trained with: statistics, action ranges, history, memory and action repeat."""

    def __init__(self, config: Config, facts: Facts, policy: Policy, unnamed: trust.Unnamed | None = None) -> None:
        prepare_jax()
        self.config = config
        self.facts = facts
        self.policy = policy
        self.network = Network.create(config, facts)
        self.unnamed = unnamed or trust.Unnamed({}, "load", Path())
        self._rng = np.random.default_rng()
        self._player: Holder | None = None
        self._started = np.ones(0, bool)

    @property
    def observation_space(self) -> gym.Space:
        return self.facts.observation_space

    @property
    def action_space(self) -> gym.Space:
        return self.facts.action_space

    def reset(self, where: Any = None, *, seed: int | None = None) -> None:
        """Forget the episode so far: of every copy, or in a batch, of those where `where` is true.

        `seed` seeds the actions that are sampled from here on.
        """
        if where is None or not len(self._started):
            where = True
        elif np.shape(where) not in ((), self._started.shape):
            raise ConfigError(f"The agent plays {len(self._started)} episodes. Give reset() one flag for each.")
        self._started = self._started | np.asarray(where, bool)
        if seed is not None:
            self._rng = np.random.default_rng(seed)

    def act(self, observation: Any, *, mask: Any = None, sample: bool = False) -> Any:
        """The action for an observation, ready for `env.step`; or the actions for a vector environment's batch.

        It is the likeliest action, unless `sample` is true. `mask` says which discrete options are allowed.
        Call it at every step: an agent with an `action_repeat` gives the same action again until its hold ends.
        """
        count = self.facts.observations.batch_size(observation)
        allowed = self._mask(observation, mask, count or 1)
        flat = self._flat(observation, count or 1)
        player, started = self._player_for(count or 1, self._player)
        player.follow(flat, allowed, ~started, started)
        self._player, self._started = player, np.zeros(count or 1, bool)
        head, actions = self.network.head, self.facts.actions
        noise = head.noise(self._rng, (count or 1,), self.policy.weights.get(LOG_STD, 0.0)) if sample else None
        with keep_to_cpu():
            continuous, choices = player.decide(allowed, noise)
        return actions.nest(actions.decode(head.squash(continuous), choices), 0 if count is None else slice(None))

    def value(self, observation: Any) -> Any:
        """The discounted return that the critic expects, in reward units. With memory, ask before you `act`."""
        if not self.network.critic:
            raise ConfigError("This agent was trained with no critic, so it has no values. Train with critic=true.")
        count = self.facts.observations.batch_size(observation)
        flat = self._flat(observation, count or 1)
        player, started = self._player_for(count or 1, copy.copy(self._player))
        player.observe(flat, ~started, started)  # within a hold too, as if a decision were due
        with keep_to_cpu():
            values = player.value()
        return float(values[0]) if count is None else values

    def make_env(self, **kwargs: Any) -> gym.Env:
        """The environment that the agent was trained on. Keywords, such as `render_mode`, go to its constructor."""
        self.unnamed.refuse(trust.ENVIRONMENT)
        return Source(self.config.env, self.config.env_kwargs, self.config.wrappers).make(**kwargs)

    def _flat(self, observation: Any, count: int) -> Observation:
        flat = self.facts.observations.flatten(observation, count)
        if fault := self.facts.observations.fault(flat):
            raise EnvError(f"The {fault[1]}. The agent cannot act on it.")
        return flat

    def _player_for(self, count: int, player: Holder | None) -> tuple[Holder, np.ndarray]:
        """`player`, or a new one for a new size of batch; and which of its episodes begin now."""
        network, started = self.network, self._started
        if player is None or count != len(started):
            if (network.memory_size or network.history > 1 or network.action_repeat > 1) and not started.all():
                raise ConfigError(f"The agent remembers {len(started)} episodes, not {count}. Call reset() first.")
            player, started = Holder(network, count), np.ones(count, bool)
            with keep_to_cpu():
                player.use(self.policy)
        return player, started

    def _mask(self, observation: Any, mask: Any, count: int) -> np.ndarray | None:
        source = self.facts.mask_source
        if mask is None and source == "observation":
            mask = observation.get("action_mask")
        if mask is None:
            if source is None:
                return None
            example = "env.get_wrapper_attr('action_masks')()" if source == "method" else f"{source}['action_mask']"
            raise EnvError(f"This agent was trained with action masks. Call act(observation, mask={example}).")
        if not self.facts.actions.sizes:
            raise EnvError("A mask needs discrete actions, and this agent has none. Leave it out.")
        allowed = self.facts.actions.flatten_mask(mask, count)
        if fault := self.facts.actions.mask_fault(allowed):
            raise EnvError(f"In row {fault[0]}, {fault[1]}. Allow at least one.")
        return allowed


def load(
    run: str | os.PathLike[str],
    *,
    checkpoint: Literal["best", "latest"] = "best",
    env: Any = None,
    env_kwargs: dict[str, Any] | None = None,
    wrappers: Sequence[Any] | None = None,
    encoder: Any = None,
    trust: bool = False,
) -> Agent:
    """The agent of a run folder. It needs no environment, and runs no code that you do not name here.

    Name your `encoder` again if the run has one. For `make_env`, name whichever of `env`, `env_kwargs` and `wrappers`
    hold code of your own. With `trust`, code is imported from where the run says it is.
    """
    given = {"env": env, "env_kwargs": env_kwargs, "wrappers": wrappers, "encoder": encoder}
    named = {name: value for name, value in given.items() if value is not None}
    return _load(Path(run), checkpoint, named, trust, "load")


def agent_of(run: Any, checkpoint: str, named: dict[str, Any], trusted: bool, command: str) -> Agent:
    """A new agent for `command`, from a run folder, a Run or an Agent, with the settings that the user has `named`.

    The episodes of the user's own agent stay as they were. A Run from `train` has its best policy's code at hand.
    """
    if isinstance(run, Agent):
        if checkpoint != "best":
            raise ConfigError(f"checkpoint={checkpoint!r} has no effect on an Agent. Give its run folder instead.")
        at_hand = run
    elif not isinstance(run, str | os.PathLike):
        raise ConfigError(f"{run!r:.80} is not a run. Give a run folder, what `train` returned, or an Agent.")
    elif checkpoint == "best" and isinstance(run, Run) and run.trained:
        at_hand = run.trained
    else:
        return _load(Path(run), checkpoint, named, trusted, command)
    left = {name: found for name, found in at_hand.unnamed.references.items() if name not in named}
    unnamed = dataclasses.replace(at_hand.unnamed, references=left)
    return Agent(Config(**at_hand.config.given() | named), at_hand.facts, at_hand.policy, unnamed)


def _load(folder: Path, checkpoint: str, named: dict[str, Any], trusted: bool, command: str) -> Agent:
    saved = checkpoints.read_for_agent(folder, checkpoint)
    unnamed = trust.Unnamed.find(saved.settings, named, trusted, command, folder)
    unnamed.refuse(("encoder",))
    return Agent(Config(**saved.settings | named), saved.facts, saved.policy(), unnamed)
