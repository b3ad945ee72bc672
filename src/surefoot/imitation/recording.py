"""`record`: whole episodes of a policy, written as demonstrations."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import gymnasium as gym
import numpy as np

from surefoot.config.settings import Config
from surefoot.envs.copies import blaming
from surefoot.envs.fleet import Fleet
from surefoot.envs.probe import Facts, inspect_env
from surefoot.envs.source import Source
from surefoot.envs.spaces import Address, builder, label, leaves, pick
from surefoot.errors import ConfigError, EnvError
from surefoot.imitation import demonstrators, files
from surefoot.imitation.checks import checked
from surefoot.imitation.demonstrations import Demonstrations
from surefoot.imitation.demonstrators import Demonstrator
from surefoot.imitation.tape import Tape
from surefoot.paths import user_path
from surefoot.runs.trust import ENVIRONMENT
from surefoot.seeds import Stream, draw_seeds, generator
from surefoot.training.api import Score
from surefoot.training.playing import PLAY_SETTINGS, Episode, check_episodes, copies_to_play, named_settings, step_limit
from surefoot.training.setup import require_same_spaces

if TYPE_CHECKING:
    from surefoot.policy.agent import Agent

EPISODES, OUT = 20, "demonstrations.npz"
RECORD_SETTINGS = (*PLAY_SETTINGS, "num_envs")
_CHECKED_TOGETHER = 1000  # steps, since a check of very few costs more than they do
_ONE_COPY = "Recording makes its own copies, and this is a vector. Give env a function that makes one copy."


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
    a run or an Agent need `env`. The other settings are `env_kwargs`, `wrappers`, `eval_max_steps`, and for those two,
    `encoder` and `num_envs`.
    """
    named = named_settings(settings, RECORD_SETTINGS, "recording")
    check_episodes(episodes, seed)
    files.refuse_existing(path := user_path(out))
    rng = generator(seed, Stream.EVAL_COMMAND, 1)  # not that of `evaluate`
    seeds, policy = draw_seeds(rng, episodes), _named_by(policy)
    if _is_agent(policy):
        from surefoot.policy.agent import agent_of

        agent = agent_of(policy, checkpoint, named, trust, "record")
        arrays, cut = _record_agent(agent, named, seeds, rng if sample else None)
    else:
        demonstrator = demonstrators.of_code(policy, sample)
        if named.get("env") is None:
            raise ConfigError("Only a run knows its environment. Name the one to play: --env ID, or env= in Python.")
        if named.keys() & {"encoder", "num_envs"} or checkpoint != "best":
            raise ConfigError("encoder, num_envs and checkpoint have an effect only on a run. Leave them out.")
        arrays, cut = _record_code(demonstrator, named, seeds)
    lengths = np.diff(np.flatnonzero(arrays["terminated"] | arrays["truncated"]), prepend=-1)
    returns = np.add.reduceat(arrays["rewards"], lengths.cumsum() - lengths)
    files.write(path, arrays)
    return Recording(returns, lengths, cut, path)


def _named_by(policy: Any) -> Any:
    """What a reference names; and for a method, its owner, which knows when an episode begins."""
    if isinstance(policy, str) and ":" in policy and policy.rpartition(":")[2].isidentifier():
        policy = policy if Path(policy).is_dir() else demonstrators.find(policy)
    if getattr(policy, "__name__", None) in ("act", "predict"):
        owner = getattr(policy, "__self__", None)
        return owner if _is_agent(owner) or getattr(owner, "predict", None) == policy else policy
    return policy


def _is_agent(policy: Any) -> bool:
    from surefoot.policy.agent import Agent

    return isinstance(policy, str | os.PathLike | Agent)


def _record_agent(
    agent: "Agent", named: dict[str, Any], seeds: np.ndarray, rng: np.random.Generator | None
) -> tuple[files.Arrays, int]:
    """The episodes of an agent, which plays many copies at once as in `evaluate`; and how many were cut."""
    from surefoot.training.episodes import play

    agent.unnamed.refuse(ENVIRONMENT)
    config = agent.config
    source = Source(config.env, config.env_kwargs, config.wrappers)
    copies = 1 if source.is_instance else copies_to_play(config, named, len(seeds))
    with Fleet(source, copies, 0 if config.workers == 0 else "auto") as fleet:
        if fleet.facts.vector_size is not None:
            raise ConfigError(_ONE_COPY)
        require_same_spaces(agent.facts, fleet.facts, "the environment")
        fleet.start_workers(copies, len(seeds))
        limit, tape = step_limit(config, named, fleet.facts), Tape(fleet.facts)
        played = play(fleet.open(range(copies)), agent.network, agent.policy, seeds, limit, rng, tape)
    return tape.arrays(), played.cut


def _record_code(demonstrator: Demonstrator, named: dict[str, Any], seeds: np.ndarray) -> tuple[files.Arrays, int]:
    """The episodes of a controller or a model, which may look into its one copy; and how many were cut."""
    config = Config(**named)
    with _one_copy(Source(config.env, config.env_kwargs, config.wrappers)) as (env, facts):
        recorder, pieces = _Recorder(env, facts, demonstrator, step_limit(config, named, facts)), []
        for number, seed in enumerate(seeds.tolist(), 1):
            recorder.play(seed)
            if number in (1, len(seeds)) or recorder.steps >= _CHECKED_TOGETHER:
                pieces.append(recorder.take())
    return files.joined(pieces), recorder.cut


@contextlib.contextmanager
def _one_copy(source: Source) -> Iterator[tuple[gym.Env, Facts]]:
    env = source.make()
    with contextlib.nullcontext() if source.is_instance else contextlib.closing(env):
        if isinstance(env, gym.vector.VectorEnv):
            raise ConfigError(_ONE_COPY)
        yield env, inspect_env(env)


class _Recorder:
    """Plays episodes in one copy. It keeps copies of what it sees, since an environment may reuse its arrays."""

    def __init__(self, env: gym.Env, facts: Facts, demonstrator: Demonstrator, limit: int) -> None:
        self._env, self._facts, self._demonstrator, self._limit = env, facts, demonstrator, limit
        self._observations = list(leaves(facts.observation_space, "observation"))
        self._actions = list(leaves(facts.action_space, "action"))
        self._nest = builder(facts.action_space)
        self._columns: dict[str, list[Any]] = defaultdict(list)
        self.cut = self.steps = 0

    def play(self, seed: int) -> None:
        """Add an episode."""
        env, facts, columns = self._env, self._facts, self._columns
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
        self.cut, self.steps = self.cut + episode.cut, self.steps + episode.length
        for name, part in self._parts("final_observations", episode.observation).items():
            columns[name].append(part)

    def take(self) -> files.Arrays:
        """The episodes since the last time, as arrays that `imitate` would accept."""
        arrays = checked({name: np.array(self._columns.pop(name)) for name in list(self._columns)}, self._facts)
        Demonstrations.of(arrays, self._facts)
        self.steps = 0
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
            except KeyError, IndexError, TypeError, ValueError:
                raise EnvError(
                    f"it returned {action!r:.80}, but {label('action', address)} must be in {leaf}. Return an action"
                    " of the environment's space."
                ) from None
            parts[address] = np.asarray(given, leaf.dtype)[None]
        return parts
