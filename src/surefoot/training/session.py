"""Putting a run together, taking it to its end, and saving it whatever happens on the way."""

import contextlib
import dataclasses
from pathlib import Path
from typing import Any

import gymnasium as gym
import jax

from surefoot.config.files import plain
from surefoot.config.settings import Config
from surefoot.errors import RunError
from surefoot.learning.schedules import schedule
from surefoot.machine import prepare_jax
from surefoot.policy.agent import Agent
from surefoot.policy.network import Network
from surefoot.policy.player import Policy
from surefoot.runs.checkpoints import Checkpoint
from surefoot.runs.doctor import doctor
from surefoot.runs.folder import Run, RunWriter
from surefoot.runs.trust import Unnamed
from surefoot.training.assembly import assemble
from surefoot.training.devices import choose_devices
from surefoot.training.evaluator import Evaluator
from surefoot.training.interrupts import Interrupts
from surefoot.training.journal import Journal
from surefoot.training.learner import Learner
from surefoot.training.loop import Loop, reason_to_stop
from surefoot.training.setup import Setup
from surefoot.training.start import starting_state


def run_session(
    setup: Setup,
    writer: RunWriter,
    latest: Checkpoint | None = None,
    resumed: bool = False,
    start: Policy | None = None,
    imitation: dict[str, Any] | None = None,
) -> Run:
    """Train into the open run folder: from new weights, from the policy `start`, or from the `latest` checkpoint.

    With `imitation`, which says how `start` was cloned, the run ends at step 0, evaluated, saved and scored.
    """
    config, facts, view = setup.config, setup.facts, setup.view
    prepare_jax()
    network = Network.create(config, facts)
    devices = choose_devices(config, network)
    view.say(f"Device: {devices}{f' ({devices.reason})' if devices.reason else ''}.")
    learner = Learner(config, network, devices.placement)
    state = learner.initial_state() if start is None else starting_state(learner, start)
    journal = Journal(writer, config, facts, state, setup.started)
    if resumed:
        journal.restore(latest)
        _warn_of_idling(journal, setup)
    iterations = journal.state.iterations
    with jax.default_device(devices.default):
        trainer, evaluator, journal.state = assemble(setup, learner, journal.state, latest)
    threshold = facts.reward_threshold if config.target is None and config.eval_env is None else config.target

    with Interrupts() as interrupts, jax.disable_jit(not config.jit), jax.default_device(devices.default):
        try:
            with interrupts.held():
                journal.begin()
            view.start(config)
            if (start or latest) and not journal.state.iterations:
                _keep_start(journal, evaluator, interrupts, setup)
            loop = Loop(config, trainer, evaluator, journal, view, interrupts, setup.callback)
            stopped_by = "imitation" if imitation else loop.run()
            view.close()
            with interrupts.held():
                journal.save()
            returns = evaluator.score(journal.record, journal.best, journal.state.steps, threshold)
        except BaseException:
            with contextlib.suppress(KeyboardInterrupt, SystemExit), interrupts.held():
                view.close()
                if journal.state.iterations or imitation:
                    _save_after_failure(journal, setup)
                elif not resumed:
                    writer.abandon()
            raise
    if evaluator.cut:
        view.say(f"{evaluator.cut} evaluation episodes were cut at eval_max_steps={config.eval_max_steps:,}.")
    summary = journal.finish(returns, stopped_by, threshold, str(devices))
    if imitation:
        writer.finish(summary | {"imitation": imitation})
    view.say(_verdict(summary, writer.shown_path))
    if stopped_by != "target" and journal.state.iterations > iterations:
        _warn_of_idle_ending(journal, setup)
    if summary["stopped_by"] == "budget" and config.target is not None and not summary["solved"]:
        for finding in doctor(writer.path):
            view.say(f"\n{finding}")
    return Run(writer.shown_path, Agent(Config(**journal.settings), dataclasses.replace(facts), journal.best))


def _keep_start(journal: Journal, evaluator: Evaluator, interrupts: Interrupts, setup: Setup) -> None:
    """Judge a starting policy, so that a later one must beat it, and save it, so that the run needs no source."""
    state, record, row = journal.state, journal.record, {"iteration": 0, "steps": 0, "episodes": 0}
    judges = setup.config.eval_every != 0 and not record.evaluations
    if judges:
        record, evaluation = evaluator.evaluate(record, state.policy, 0)
        mean, count = float(evaluation.returns.mean()), len(evaluation.returns)
        setup.view.say(f"The policy starts at {mean:.4g} over {count} episodes.")
    with interrupts.held():
        if judges:
            journal.offer(state, evaluation)
            scores = {"eval_return": mean, "eval_episodes": count, "seconds": journal.seconds}
            journal.commit(state, record, row | scores, [])
        journal.save()


def _warn_of_idling(journal: Journal, setup: Setup) -> None:
    """Say so if resuming is not going to teach the agent anything, or only slowly."""
    config = setup.config
    if reason_to_stop(config, journal):
        setup.view.say("The run has reached its end. To train it further, give a larger budget, as in --steps N.")
    elif config.learning_rate_schedule != "constant" and config.schedule_end and journal.state.progress > 0.99:
        setup.view.say(
            f"The learning rate's schedule has ended, and stays at {config.schedule_end:g} of the first rate. For"
            " the whole rate, resume with --learning-rate-schedule constant."
        )
    else:
        _warn_of_spent_schedule(journal, setup)


def _warn_of_idle_ending(journal: Journal, setup: Setup) -> None:
    """Say so if the run has ended on updates that could not move the policy. No clock may shorten or stretch those."""
    config = setup.config
    if config.critic_warmup:
        steps = [0, *(row["steps"] for row in Run(journal.writer.path).metrics)]
        if steps[-2] < config.critic_warmup:
            setup.view.alert(
                f"The run ended within the critic's warm-up of {config.critic_warmup:,} steps, so the policy has not"
                " moved. Resume with a larger budget, or also with a smaller --critic-warmup."
            )
    if not (config.steps or config.iterations):
        _warn_of_spent_schedule(journal, setup)


def _warn_of_spent_schedule(journal: Journal, setup: Setup) -> None:
    config = setup.config
    if schedule(config.learning_rate_schedule, journal.state.progress, config.schedule_end) == 0:
        setup.view.alert(
            "The learning rate's schedule has ended at 0 and never rewinds, so nothing more is learned. Resume with"
            " --schedule-end 0.1, or with --learning-rate-schedule constant."
        )


def _save_after_failure(journal: Journal, setup: Setup) -> None:
    """The error that ended the run is the one to report, so one in saving is only mentioned."""
    try:
        journal.save()
        saved = f"Saved at step {journal.state.steps:,}."
    except RunError as error:
        kept = "There is no earlier checkpoint"
        if journal.saved_steps is not None:
            kept = f"The checkpoint of step {journal.saved_steps:,} is intact"
        saved = f"Step {journal.state.steps:,} could not be saved ({error.__cause__}). {kept}."
    setup.view.alert(f"{saved} To go on:\n  {_resume_command(journal.writer.shown_path, setup)}")


def _resume_command(folder: Path, setup: Setup) -> str:
    """What the user types to resume this run: a shell command, unless it takes something from their program."""
    config = setup.config
    remedies = Unnamed.find(plain(config.given()), (), False, "resume", folder).remedies()
    if setup.callback is not None:
        return f"{remedies[-1].removesuffix(')')}, callback=...)"
    return remedies[-1] if any(map(_registered_by_program, (config.env, config.eval_env))) else remedies[0]


def _registered_by_program(env: Any) -> bool:
    spec = gym.registry.get(env) if isinstance(env, str) else None
    return spec is not None and not str(spec.entry_point).startswith(("gymnasium.", "surefoot.", "ale_py."))


def _verdict(summary: dict[str, Any], folder: Path) -> str:
    ending = {"target": "Confirmed the target", "budget": "Spent the budget", "callback": "Stopped by the callback"}
    if summary["stopped_by"] == "imitation":
        text = f"Cloned in {summary['seconds']:.1f} s."
    elif not summary["iterations"]:
        text = "The policy confirmed the target as it was. To train it, give --steps N or a higher --target."
    else:
        text = f"{ending[summary['stopped_by']]} after {summary['steps']:,} steps and {summary['seconds']:.1f} s."
    if summary["score"] is not None:
        text += f" Score {summary['score']:.5g} ± {summary['score_std']:.3g}"
        text += f" over {summary['score_episodes']} fresh episodes"
        if summary["threshold"] is not None:
            text += f": {'solved' if summary['solved'] else 'not solved'} (threshold {summary['threshold']:g})"
        text += "."
    return f"{text}\nThe run is in {folder}"
