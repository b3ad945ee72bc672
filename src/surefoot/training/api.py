"""`train`, `resume` and `evaluate`. A new run imports JAX only after its workers have been started."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from surefoot.config.layers import ConfigLike, Request, gather
from surefoot.envs.fleet import Fleet
from surefoot.envs.source import Source
from surefoot.paths import user_path
from surefoot.runs import trust as trusting
from surefoot.runs.files import writing
from surefoot.runs.folder import Run, RunWriter, new_folder, refuse_existing
from surefoot.seeds import Stream, draw_seeds, generator
from surefoot.training.playing import check_episodes, copies_to_play, named_settings, step_limit
from surefoot.training.setup import Setup, prepare, require_same_spaces
from surefoot.training.view import View, choose_view

if TYPE_CHECKING:
    from surefoot.policy.agent import Agent
    from surefoot.training.loop import Iteration

EVALUATE_SETTINGS = (*trusting.ENVIRONMENT, "eval_env", "encoder", "num_envs", "workers", "eval_max_steps")


def train(
    env: Any = None,
    *,
    preset: str | None = None,
    config: ConfigLike | None = None,
    trust: bool = False,
    callback: Callable[["Iteration"], object] | None = None,
    quiet: bool | View = False,
    **settings: Any,
) -> Run:
    """Train a policy, and return its run folder.

    `env` is an id, a reference, a callable that makes an environment, or an environment. The other keywords are the
    settings of `Config`; they override `config`, a YAML file or a Config, which overrides `preset`. `callback` is
    called after each iteration. Ctrl-C saves the run and then raises KeyboardInterrupt as usual.

    With `start_from`, the network is that run's, and so is the environment unless you name one. Code of your own in
    them must be named again, unless you `trust` that run.
    """
    started = time.monotonic()
    request = gather(preset, config, settings if env is None else {"env": env, **settings})
    source = None
    if request.settings.get("start_from") is not None:
        from surefoot.training import start

        at_hand = getattr(settings.get("start_from"), "trained", None)
        request, source = start.inherit(request, trust, at_hand and at_hand.config)
    with new_run(request, preset, choose_view(quiet), callback, started) as (setup, writer):
        policy = None
        if source is not None:
            setup.config = start.cautious(setup.config, request.settings)
            policy = start.policy_of(source, setup.config, setup.facts)
        setup.announce(writer.shown_path)
        from surefoot.training.session import run_session

        return run_session(setup, writer, start=policy)


@contextlib.contextmanager
def new_run(
    request: Request, preset: str | None, view: View, callback: Callable[["Iteration"], object] | None, started: float
) -> Iterator[tuple[Setup, RunWriter]]:
    """Open the environments and an empty run folder."""
    if (out := request.settings.get("out")) is not None:
        refuse_existing(out := user_path(out))
    with prepare(request, view, callback, started) as setup:
        path = out or new_folder(Path("runs"), preset or Source(setup.config.env).name)
        with RunWriter(path, made=out is None) as writer:
            refuse_existing(path)
            yield setup, writer


def resume(
    run: str | os.PathLike[str],
    *,
    trust: bool = False,
    callback: Callable[["Iteration"], object] | None = None,
    quiet: bool | View = False,
    **settings: Any,
) -> Run:
    """Go on with a run from its latest checkpoint. `steps` is the new budget in all, not a number to add.

    A setting that you change here or in the run's config.yaml applies from now on, or is refused. Code of your own
    must be named again, unless you `trust` the run.
    """
    started, folder = time.monotonic(), user_path(run)
    from surefoot.training.resuming import checkpoint_to_resume, resumed_request
    from surefoot.training.session import run_session
    from surefoot.training.start import policy_to_begin_again

    with writing(folder):
        checkpoint_to_resume(folder)  # so that a folder that is not a run gets no lock file
    with RunWriter(folder) as writer:
        latest = checkpoint_to_resume(folder)
        request = resumed_request(folder, latest, settings, trust)
        with prepare(request, choose_view(quiet), callback, started) as setup:
            if latest is None:
                setup.view.say(f"{folder} was stopped before its first checkpoint, so it starts again.")
            else:
                require_same_spaces(latest.facts, setup.facts, "the environment")
            policy = None if latest else policy_to_begin_again(setup)
            setup.announce(folder, int(latest.tensors["steps"]) if latest else 0)
            return run_session(setup, writer, latest, resumed=True, start=policy)


@dataclass(frozen=True)
class Score:
    """The raw returns of fresh episodes."""

    returns: np.ndarray
    lengths: np.ndarray
    cut: int  # episodes that were stopped at eval_max_steps

    @property
    def mean(self) -> float:
        return float(self.returns.mean())

    @property
    def std(self) -> float:
        return float(self.returns.std())

    @property
    def episodes(self) -> int:
        return len(self.returns)

    def __repr__(self) -> str:
        return f"Score(mean={self.mean:.6g}, std={self.std:.6g}, episodes={self.episodes})"


def evaluate(
    run: "str | os.PathLike[str] | Agent",
    *,
    episodes: int = 100,
    seed: int = 0,
    sample: bool = False,
    checkpoint: Literal["best", "latest"] = "best",
    trust: bool = False,
    **settings: Any,
) -> Score:
    """Play fresh episodes of Gymnasium's own environment with a run's agent: greedily, unless `sample` is true.

    It is the run's `eval_env` if it has one, unless you give `env`, `env_kwargs` or `wrappers`. The other settings
    that you can give are `eval_env`, `encoder`, `num_envs`, `workers` and `eval_max_steps`.
    """
    from surefoot.platforms import keep_to_cpu
    from surefoot.policy.agent import agent_of
    from surefoot.training.episodes import play

    named = named_settings(settings, EVALUATE_SETTINGS, "evaluation")
    check_episodes(episodes, seed)
    agent = agent_of(run, checkpoint, named, trust, "eval")
    config = agent.config
    apart = config.eval_env is not None and ("eval_env" in named or not named.keys() & trusting.ENVIRONMENT)
    agent.unnamed.refuse(["eval_env"] if apart else trusting.ENVIRONMENT)
    source = Source(config.eval_env) if apart else Source(config.env, config.env_kwargs, config.wrappers)
    copies = copies_to_play(config, named, episodes)
    workers = config.workers if "workers" in named or config.workers == 0 else "auto"
    guards = (None, 0) if workers == 0 or source.is_instance else (config.step_timeout, config.restarts)
    with Fleet(source, copies, workers, *guards) as fleet:
        require_same_spaces(agent.facts, fleet.facts, "the environment")
        rng = generator(seed, Stream.EVAL_COMMAND)
        seeds, limit = draw_seeds(rng, episodes), step_limit(config, named, fleet.facts)
        if fleet.facts.is_jax and not sample and workers in ("auto", 0):
            from surefoot.training.compiled.arena import Arena
            from surefoot.training.compiled.copies import Game

            played = Arena(Game.create(source.make().jax_env, agent.network), copies).play(agent.policy, seeds, limit)
        else:
            fleet.start_workers(copies, episodes)
            batch = fleet.open(range(1 if source.is_instance else copies))
            with keep_to_cpu():
                played = play(batch, agent.network, agent.policy, seeds, limit, rng if sample else None)
    return Score(played.returns, played.lengths, played.cut)
