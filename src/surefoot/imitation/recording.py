"""`record`: whole episodes of a policy, written as demonstrations."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import gymnasium as gym
import numpy as np

from surefoot.config.settings import Config
from surefoot.envs.copies import blaming
from surefoot.envs.probe import Facts, inspect_env
from surefoot.envs.source import Source
from surefoot.envs.spaces import Address, builder, label, leaves, pick
from surefoot.errors import ConfigError, EnvError
from surefoot.imitation import demonstrators, files
from surefoot.imitation.checks import checked
from surefoot.imitation.demonstrations import Demonstrations
from surefoot.imitation.demonstrators import Demonstrator
from surefoot.runs.trust import ENVIRONMENT
from surefoot.seeds import Stream, draw_seeds, generator
from surefoot.training.api import Score
from surefoot.training.playing import PLAY_SETTINGS, Episode, check_episodes, named_settings
from surefoot.training.setup import require_same_spaces

EPISODES, OUT = 20, "demonstrations.npz"


@dataclass(frozen=True, repr=False)
class Recording(Score, os.PathLike[str]):
    """A file of demonstrations, and their returns. It can stand wherever a path is taken."""

    path: Path

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Recording({str(self.path)!r}, mean={self.mean:.6g}, episodes={self.episodes})"


def record(
    policy: Any,
    out: str | os.PathLike[str] = OUT,
    *,
    episodes: int = EPISODES,
    seed: int = 0,
    sample: bool = False,
    checkpoint: Literal["best", "latest"] = "best",
    trust: bool = False,
    **settings: Any,
) -> Recording:
    """Play whole episodes, and write them to a new `.npz` file that `imitate` reads.

    `policy` is a run or an Agent; a function from an observation to an action, which also gets `mask`, `info` and
    `env` if it has such parameters; a model with Stable-Baselines3's `predict`; or a reference, `module:name`. All but
    a run or an Agent need `env`. The other settings are `env_kwargs`, `wrappers`, `encoder` and `eval_max_steps`.
    """
    named = named_settings(settings, PLAY_SETTINGS, "recording")
    check_episodes(episodes, seed)
    files.refuse_existing(path := Path(out).expanduser())
    demonstrator, config, trained_on = _demonstrator(policy, named, seed, sample, checkpoint, trust)
    with _one_copy(Source(config.env, config.env_kwargs, config.wrappers)) as (env, facts):
        if trained_on is not None:
            require_same_spaces(trained_on, facts, "the environment")
        limit = named.get("eval_max_steps") or facts.time_limit or config.eval_max_steps
        seeds = draw_seeds(generator(seed, Stream.EVAL_COMMAND, 1), episodes)  # not those of `evaluate`
        recorder = _Recorder(env, facts, demonstrator, limit)
        played = [recorder.episode(int(episode_seed)) for episode_seed in seeds]
    returns = np.array([episode["rewards"].sum() for episode in played])
    lengths = np.array([len(episode["rewards"]) for episode in played])
    files.write(path, files.joined(played))
    return Recording(returns, lengths, recorder.cut, path)


def _demonstrator(
    policy: Any, named: dict[str, Any], seed: int, sample: bool, checkpoint: str, trusted: bool
) -> tuple[Demonstrator, Config, Facts | None]:
    """What plays, the settings of its environment, and for an Agent, the facts that it was trained on."""
    from surefoot.policy.agent import Agent, agent_of

    if isinstance(policy, str) and ":" in policy and policy.rpartition(":")[2].isidentifier():
        policy = policy if Path(policy).is_dir() else demonstrators.find(policy)
    if getattr(policy, "__name__", None) in ("act", "predict"):  # their owners know when an episode begins
        owner = getattr(policy, "__self__", None)
        policy = owner if isinstance(owner, Agent) or getattr(owner, "predict", None) == policy else policy
    if isinstance(policy, str | os.PathLike | Agent):
        agent = agent_of(policy, checkpoint, named, trusted, "record")
        agent.unnamed.refuse(ENVIRONMENT)
        agent.reset(seed=seed)
        return demonstrators.of_agent(agent, sample), agent.config, agent.facts
    demonstrator = demonstrators.of_code(policy, sample)
    if named.get("env") is None:
        raise ConfigError("Only a run knows its environment. Name the one to play: --env ID, or env= in Python.")
    if "encoder" in named or checkpoint != "best":
        raise ConfigError("encoder and checkpoint have an effect only on a run. Leave them out.")
    return demonstrator, Config(**named), None


@contextlib.contextmanager
def _one_copy(source: Source) -> Iterator[tuple[gym.Env, Facts]]:
    env = source.make()
    with contextlib.nullcontext() if source.is_instance else contextlib.closing(env):
        if isinstance(env, gym.vector.VectorEnv):
            raise ConfigError("Recording plays one copy, and this is a vector. Give env a function that makes one.")
        yield env, inspect_env(env)


class _Recorder:
    """Plays episodes in one copy. It keeps copies of what it sees, since an environment may reuse its arrays."""

    def __init__(self, env: gym.Env, facts: Facts, demonstrator: Demonstrator, limit: int) -> None:
        self._env, self._facts, self._demonstrator, self._limit = env, facts, demonstrator, limit
        self._observations = list(leaves(facts.observation_space, "observation"))
        self._actions = list(leaves(facts.action_space, "action"))
        self._nest = builder(facts.action_space)
        self.cut = 0

    def episode(self, seed: int) -> files.Arrays:
        """The arrays of one episode, which `imitate` would accept."""
        env, facts, columns = self._env, self._facts, defaultdict(list)
        episode = Episode(env, facts.mask_source, seed, self._limit)
        with blaming("The policy failed to begin an episode"):
            act = self._demonstrator()
        while not episode.over:
            mask = episode.mask()
            with blaming("The environment failed"):
                row = self._parts("observations", episode.observation)
                if mask is not None:
                    row["masks"] = facts.actions.flatten_mask(mask)[0].copy()
            with blaming("The policy failed"):
                action = self._in_space(act(episode.observation, mask=mask, info=episode.info, env=env))
            row |= {files.field("actions", address): part[0].copy() for address, part in action.items()}
            row["rewards"] = episode.step(self._nest(action, 0))
            row |= {"terminated": episode.terminated, "truncated": episode.truncated or episode.cut}
            for name, value in row.items():
                columns[name].append(value)
        self.cut += episode.cut
        finals = {name: part[None] for name, part in self._parts("final_observations", episode.observation).items()}
        arrays = checked({name: np.array(column) for name, column in columns.items()} | finals, facts)
        Demonstrations.of(arrays, facts)
        return arrays

    def _parts(self, name: str, observation: Any) -> dict[str, Any]:
        return {
            files.field(name, address): np.array(pick(observation, address), leaf.dtype)
            for address, leaf in self._observations
        }

    def _in_space(self, action: Any) -> dict[Address, np.ndarray]:
        """Each part as a batch of one, of its space's type. A Box is clipped and rounded, as an Agent's is."""
        parts = {}
        for address, leaf in self._actions:
            try:
                given = np.reshape(pick(action, address), leaf.shape or ())
                if not np.isfinite(given).all():
                    raise ValueError
                if isinstance(leaf, gym.spaces.Box):
                    given = np.clip(given if leaf.low.dtype.kind == "f" else np.rint(1.0 * given), leaf.low, leaf.high)
                elif (given != given.astype(leaf.dtype)).any() or not leaf.contains(given.astype(leaf.dtype)):
                    raise ValueError
            except (KeyError, IndexError, TypeError, ValueError):
                raise EnvError(
                    f"it returned {action!r:.80}, but {label('action', address)} must be in {leaf}. Return an action"
                    " of the environment's space."
                ) from None
            parts[address] = np.asarray(given, leaf.dtype)[None]
        return parts
