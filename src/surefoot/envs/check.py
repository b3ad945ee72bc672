"""`check`: try an environment with random actions, and report what would break or slow its training."""

import re
import textwrap
import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.utils.env_checker import check_env

from surefoot.config.settings import Config
from surefoot.envs.batch import CHECK_HINT, RESET, STEP, Batch
from surefoot.envs.copies import Copies
from surefoot.envs.cost import StepCost, time_steps
from surefoot.envs.fleet import choose_workers
from surefoot.envs.host import Host
from surefoot.envs.probe import Facts, read_mask
from surefoot.envs.source import Source
from surefoot.envs.spaces import label, leaves
from surefoot.envs.workers import can_travel
from surefoot.errors import ConfigError, EnvError
from surefoot.machine import usable_cores

CHECK_SETTINGS = ("env_kwargs", "wrappers")
STEPS = 5000
SECONDS = 10.0
_REPLAY_STEPS = 50
_OUTLIER = 1000  # times the median size of a reward
# Gymnasium's advice on what makes no difference here: wrappers, infinite bounds and the range of actions.
_IRRELEVANT = re.compile("unwrapped version|probably too (low|high)|symmetric and normalized")


@dataclass
class CheckReport:
    """What `check` found. `errors` would stop a run, `warnings` may spoil one, and `facts` describe the environment."""

    name: str
    facts: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        """Whether nothing was found that would stop a run."""
        return not self.errors

    def __str__(self) -> str:
        facts = [f"  {topic:<14}{textwrap.shorten(text, 300, placeholder=' …')}" for topic, text in self.facts.items()]
        findings = [*(f"warning: {text}" for text in self.warnings), *(f"error: {text}" for text in self.errors)]
        count = len(self.warnings)
        verdict = "Ready to train" + (f", with {count} warning{'s' * (count > 1)}." if count else ".")
        return "\n".join([self.name, *facts, *findings, verdict if self.ok else "Not ready to train."])


def check(
    env: Any,
    *,
    env_kwargs: Mapping[str, Any] | None = None,
    wrappers: Sequence[Any] = (),
    steps: int = STEPS,
    seconds: float = SECONDS,
    quiet: bool = False,
) -> CheckReport:
    """Check one copy of `env`, which is anything that `train` takes, and print the report unless `quiet`.

    It takes random allowed actions for `steps` steps or `seconds`, whichever comes first.
    """
    if env is None or not (isinstance(steps, int) and steps >= 1 and isinstance(seconds, int | float) and seconds > 0):
        raise ConfigError("check needs an environment, a whole number of steps from 1, and seconds above 0.")
    config = Config(env=env, env_kwargs=env_kwargs or {}, wrappers=wrappers)
    source, host = Source(config.env, config.env_kwargs, config.wrappers), Host()
    report = CheckReport(source.name)
    try:
        facts = host.inspect(source)
        host.open(0, source, facts, range(1))
        _examine(report, source, host.batches[0], steps, seconds)
    except EnvError as error:
        report.errors.append(str(error).removesuffix(CHECK_HINT))
    finally:
        host.close()
    if not quiet:
        print(report)
    return report


def _examine(report: CheckReport, source: Source, batch: Batch, steps: int, seconds: float) -> None:
    facts = batch.facts
    report.facts |= {"observations": str(facts.observation_space), "actions": str(facts.action_space)}
    if facts.mask_source:
        report.facts["action masks"] = f"from {facts.mask_source}"
    walk = _walk(batch, steps, seconds)
    report.facts |= _describe(walk, facts)
    report.warnings += [*_out_of_bounds(walk, facts), *_weak_signals(walk), *_endless(walk, facts)]
    replayed = _walk(batch, min(steps, _REPLAY_STEPS), seconds / 4).trace
    if any(first != second for first, second in zip(walk.trace, replayed, strict=False)):
        report.warnings.append(
            "The same seed and actions gave different results, so runs will not repeat. Call super().reset(seed=seed),"
            " draw all random numbers from self.np_random, and let reset() clear all state."
        )
    if isinstance(batch, Copies):  # any other vector environment keeps its copies to itself
        report.facts["speed"] = _speed(time_steps(batch.envs[0], facts, seconds=seconds / 10), source, facts)
        report.warnings += _gymnasium_checker(batch.envs[0], facts)


class _Walk(NamedTuple):
    """What random actions met."""

    rewards: np.ndarray
    returns: list[float]
    lengths: list[int]
    longest: int  # of any episode, ended or not
    extremes: dict[str, np.ndarray]  # of each flat observation array: its least values, then its greatest
    trace: list[int]  # a hash of each of the first results


def _walk(batch: Batch, steps: int, seconds: float) -> _Walk:
    buffers, deadline = batch.buffers, time.monotonic() + seconds
    rewards: list[float] = []
    trace: list[int] = []
    returns, lengths, longest, totals = [], [], 0, np.zeros(batch.size)
    extremes: dict[str, np.ndarray] = {}
    for _ in batch.random_walk(seed=0):
        rewards += buffers.reward[buffers.command == STEP].tolist()
        totals = np.where(buffers.command == RESET, 0, totals + buffers.reward)
        ended = buffers.terminated | buffers.truncated
        returns += totals[ended].tolist()
        lengths += batch.episode_steps[ended].tolist()
        longest = max(longest, int(batch.episode_steps.max()))
        for name, array in buffers.observation.items():
            seen = np.concatenate([array, extremes.get(name, array)])
            extremes[name] = np.stack([seen.min(axis=0), seen.max(axis=0)])
        if len(trace) < _REPLAY_STEPS:
            trace.append(hash(tuple(array.tobytes() for array in (buffers.reward, *buffers.observation.values()))))
        if len(rewards) >= steps or (rewards and time.monotonic() > deadline):
            break
    return _Walk(np.array(rewards), returns, lengths, longest, extremes, trace)


def _describe(walk: _Walk, facts: Facts) -> dict[str, str]:
    episodes = f"{len(walk.lengths):,} ended in {len(walk.rewards):,} random steps"
    if walk.lengths:
        episodes += f", with mean length {np.mean(walk.lengths):.4g} and mean return {np.mean(walk.returns):.4g}"
    return {
        "episodes": episodes + (f"; time limit {facts.time_limit:,}" if facts.time_limit else ""),
        "rewards": f"from {walk.rewards.min():.4g} to {walk.rewards.max():.4g}, mean {walk.rewards.mean():.4g}",
    }


def _out_of_bounds(walk: _Walk, facts: Facts) -> Iterator[str]:
    parts = dict(leaves(facts.observation_space, "observation"))
    for address, extremes in facts.observations.views(walk.extremes):
        if isinstance(box := parts[address], gym.spaces.Box):
            outside = extremes[(extremes < box.low) | (extremes > box.high)]
            if outside.size:
                yield (
                    f"{label('observation', address)} reached {outside[0]:.4g}, outside its space. Training uses it as"
                    " it is; widen the bounds if the value is right."
                )


def _weak_signals(walk: _Walk) -> Iterator[str]:
    sizes = np.abs(walk.rewards[walk.rewards != 0])
    if not sizes.size:
        yield (
            "Every reward was 0. A policy starts out random, and learns nothing until it meets a reward: add rewards"
            " for progress, or start from easier states."
        )
    elif sizes.max() > _OUTLIER * np.median(sizes):
        yield (
            f"A reward of size {sizes.max():.3g} came among others of about {np.median(sizes):.3g}. The overall scale"
            " of rewards does not matter, but rare huge ones drown the rest. Shrink them, or set reward_floor for"
            " penalties."
        )
    if all(np.array_equal(*extremes) for extremes in walk.extremes.values()):
        yield "The observation never changed, so a policy can only repeat one action. Put the state in it."


def _endless(walk: _Walk, facts: Facts) -> Iterator[str]:
    if not walk.lengths and facts.time_limit is None:
        yield (
            f"No episode ended in {walk.longest:,} steps, and there is no time limit. Evaluation cuts episodes at"
            ' eval_max_steps, but training never resets. Add --wrappers "TimeLimit: {max_episode_steps: N}".'
        )


def _speed(cost: StepCost, source: Source, facts: Facts) -> str:
    """The cost of a step, and of a million where a run would step them."""
    seconds, workers = cost.seconds, 0
    if facts.is_jax:
        return f"{seconds * 1e3:.2g} ms a step when called from Python, which training avoids by compiling it"
    if facts.vector_size is None and not source.is_instance and can_travel(source):
        workers = choose_workers(cost, Config().num_envs, usable_cores())
    waiting = ", mostly waiting" if cost.cpu_seconds < cost.seconds / 2 else ""
    total = 1e6 * seconds / max(workers, 1)
    size, unit = next(pair for pair in ((3600, "h"), (60, "min"), (1, "s")) if total >= 1.5 * pair[0] or pair[0] == 1)
    place = f"{workers} workers" if workers else "one process"
    million = f"a million take about {total / size:.2g} {unit} in {place}, plus learning"
    return f"{seconds * 1e3:.2g} ms a step{waiting}; {million}"


class _Obedient(gym.Wrapper[Any, Any, Any, Any]):
    """Gymnasium's checker knows nothing of masks, so this takes the first allowed action in place of its choice."""

    def __init__(self, env: gym.Env, facts: Facts) -> None:
        super().__init__(env)
        self._facts = facts

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self._latest = self.env.reset(seed=seed, options=options)
        return self._latest

    def step(self, action: Any) -> Any:
        layout, source = self._facts.actions, self._facts.mask_source
        assert source is not None
        mask = layout.flatten_mask(read_mask(source, self.env, *self._latest))
        action = layout.nest(layout.decode(np.zeros((1, len(layout.bounded))), layout.best_options(mask)), 0)
        result = self.env.step(action)
        if not (result[2] or result[3]):
            self._latest = result[0], result[4]
        return result


def _gymnasium_checker(env: gym.Env, facts: Facts) -> list[str]:
    """Its complaints are only warnings: what training cannot forgive has already been met."""
    failures = []
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            check_env(
                _Obedient(env, facts) if facts.mask_source else env, skip_render_check=True, skip_close_check=True
            )
        except Exception as error:
            failures.append(str(error) or repr(error))
    texts = [re.sub(r"\x1b\[\d+m|WARN: ", "", str(warning.message)) for warning in caught or ()]
    return [f"Gymnasium's checker: {text}" for text in dict.fromkeys(texts + failures) if not _IRRELEVANT.search(text)]
