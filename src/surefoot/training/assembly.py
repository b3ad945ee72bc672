"""The trainer and the evaluator that suit where a run's copies are stepped."""

from typing import NamedTuple

from surefoot.envs.batch import Batch
from surefoot.envs.envpool import EnvPoolBatch
from surefoot.machine import usable_cores
from surefoot.runs.checkpoints import Checkpoint
from surefoot.seeds import Stream, draw_seeds, generator
from surefoot.training.collect import Collector
from surefoot.training.evaluator import Evaluator
from surefoot.training.learner import Learner
from surefoot.training.setup import Setup
from surefoot.training.state import State
from surefoot.training.trainer import HostTrainer, Trainer

_REHEARSAL_COPIES = 32


class Assembly(NamedTuple):
    """The parts, and the state that they start from."""

    trainer: Trainer
    evaluator: Evaluator
    state: State


def assemble(setup: Setup, learner: Learner, state: State, latest: Checkpoint | None) -> Assembly:
    """The parts of a run that goes on from `state`, which was read from `latest` if there is one."""
    if setup.jax_env is not None:
        return _compiled(setup, learner, state, latest)
    config, network = setup.config, learner.network
    training = setup.training or _envpool(setup, config.num_envs, Stream.ENVIRONMENTS, state)
    rehearses = config.backend == "envpool" and config.target is not None and config.eval_env is None
    rehearsal = _envpool(setup, _REHEARSAL_COPIES, Stream.REHEARSAL, state) if rehearses else None
    evaluator = Evaluator(config, network, setup.evaluation or training, rehearsal)
    if isinstance(training, Batch):
        return Assembly(HostTrainer(Collector(training, network, config, state.iterations), learner), evaluator, state)
    from surefoot.cluster.collect import RemoteCollector

    return Assembly(HostTrainer(RemoteCollector(training, network, config), learner), evaluator, state)


def _compiled(setup: Setup, learner: Learner, state: State, latest: Checkpoint | None) -> Assembly:
    from surefoot.training.compiled.arena import Arena
    from surefoot.training.compiled.trainer import CompiledTrainer

    config, trainer = setup.config, CompiledTrainer(setup.jax_env, learner)
    state, arena = trainer.with_copies(state, latest), Arena(trainer.program.game, config.eval_num_envs)
    if config.jit and config.eval_every != 0 and setup.evaluation is None:
        arena.compile_meanwhile(state.policy)
    return Assembly(trainer, Evaluator(config, learner.network, setup.evaluation or arena), state)


def _envpool(setup: Setup, copies: int, stream: Stream, state: State) -> Batch:
    seeds = draw_seeds(generator(setup.config.seed, stream, state.iterations), copies)
    return EnvPoolBatch(setup.config.env, setup.facts, seeds, threads=min(usable_cores(), copies))
