"""Putting a run together, taking it to its end, and saving it whatever happens on the way."""

import contextlib
import dataclasses
from pathlib import Path
from typing import Any

import jax
import numpy as np

from surefoot.config.files import plain
from surefoot.config.settings import Config
from surefoot.envs.batch import Batch
from surefoot.envs.envpool import EnvPoolBatch
from surefoot.envs.probe import Facts
from surefoot.errors import RunError
from surefoot.machine import prepare_jax, usable_cores
from surefoot.policy.agent import Agent
from surefoot.policy.network import Network
from surefoot.runs.checkpoints import Checkpoint
from surefoot.runs.folder import Run, RunWriter
from surefoot.runs.trust import Unnamed
from surefoot.seeds import Stream, draw_seeds, generator
from surefoot.training.collect import Collector
from surefoot.training.evaluator import Evaluator
from surefoot.training.interrupts import Interrupts
from surefoot.training.journal import Journal
from surefoot.training.learner import Learner
from surefoot.training.loop import Loop
from surefoot.training.setup import Setup


def run_session(setup: Setup, writer: RunWriter, latest: Checkpoint | None = None) -> Run:
    """Train into the open run folder, from the start or from the `latest` checkpoint."""
    config, facts, view = setup.config, setup.facts, setup.view
    prepare_jax()
    network = Network.create(config, facts)
    learner = Learner(config, network)
    journal = Journal(writer, config, facts, learner.initial_state(), setup.started)
    if latest is not None:
        journal.restore(latest)
    iterations = journal.state.iterations
    training = setup.training or _envpool(config, facts, config.num_envs, Stream.ENVIRONMENTS, iterations)
    rehearses = config.backend == "envpool" and config.target is not None and config.eval_env is None
    rehearsal = _envpool(config, facts, 32, Stream.REHEARSAL, iterations) if rehearses else None
    evaluator = Evaluator(config, network, setup.evaluation or training, rehearsal)
    collector = Collector(training, network, config, iterations)

    with Interrupts() as interrupts, jax.disable_jit(not config.jit):
        try:
            with interrupts.held():
                journal.begin()
            view.start(config)
            stopped_by = Loop(config, collector, learner, evaluator, journal, view, interrupts, setup.callback).run()
            view.close()
            with interrupts.held():
                journal.save()
            returns = evaluator.score(journal.best, journal.state.steps) if config.score_episodes else np.empty(0)
        except BaseException:
            view.close()
            with contextlib.suppress(KeyboardInterrupt, SystemExit), interrupts.held():
                _save_after_failure(journal, setup)
            raise
    if evaluator.cut:
        view.say(f"{evaluator.cut} evaluation episodes were cut at eval_max_steps={config.eval_max_steps:,}.")
    threshold = facts.reward_threshold if config.target is None and config.eval_env is None else config.target
    view.say(_verdict(journal.finish(returns, stopped_by, threshold), writer.shown_path))
    return Run(writer.shown_path, Agent(config, dataclasses.replace(facts), journal.best))


def _envpool(config: Config, facts: Facts, copies: int, stream: Stream, iteration: int) -> Batch:
    seeds = draw_seeds(generator(config.seed, stream, iteration), copies)
    return EnvPoolBatch(config.env, facts, seeds, threads=min(usable_cores(), copies))


def _save_after_failure(journal: Journal, setup: Setup) -> None:
    """The error that ended the run is the one to report, so one in saving is only shown."""
    if journal.state.iterations == 0:
        journal.writer.abandon()
        return
    try:
        journal.save()
    except RunError as error:
        setup.view.say(str(error))
    else:
        how = resume_command(journal.writer.shown_path, setup.config)
        setup.view.say(f"Saved at step {journal.state.steps:,}. To go on:\n  {how}")


def resume_command(folder: Path, config: Config) -> str:
    """What the user types to resume this run."""
    return Unnamed.find(plain(config.given()), (), False, "resume", folder).remedies()[0]


def _verdict(summary: dict[str, Any], folder: Path) -> str:
    ending = {"target": "Confirmed the target", "budget": "Spent the budget", "callback": "Stopped by the callback"}
    text = f"{ending[summary['stopped_by']]} after {summary['steps']:,} steps and {summary['seconds']:.1f} s."
    if summary["score"] is not None:
        text += f" Score {summary['score']:.5g} ± {summary['score_std']:.3g}"
        text += f" over {summary['score_episodes']} fresh episodes"
        if summary["threshold"] is not None:
            text += f": {'solved' if summary['solved'] else 'not solved'} (threshold {summary['threshold']:g})"
        text += "."
    return f"{text}\nThe run is in {folder}"
