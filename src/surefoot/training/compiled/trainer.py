"""The host's side of a compiled iteration: the numbers that go in, and the metrics and episodes that come out."""

import contextlib
import math
from typing import Any

import jax
import numpy as np

from surefoot.config.files import plain
from surefoot.config.settings import Config
from surefoot.envs.jax_env import JaxEnv
from surefoot.errors import ConfigError, EnvError, RunError
from surefoot.runs.checkpoints import Checkpoint
from surefoot.runs.trust import ENVIRONMENT
from surefoot.seeds import Stream, generator
from surefoot.training.collect import Episode, noise_persistence, rows_in_use
from surefoot.training.compiled.collect import Terms
from surefoot.training.compiled.copies import Game
from surefoot.training.compiled.faults import first_fault
from surefoot.training.compiled.iteration import Outcome, Program, iterate, only_collect
from surefoot.training.improvement import Learned
from surefoot.training.learner import Learner
from surefoot.training.state import Metrics, State


class CompiledTrainer:
    """Collects and learns in one call. It keeps nothing: the copies are part of the `State`, and are saved with it."""

    def __init__(self, env: JaxEnv, learner: Learner) -> None:
        config = learner.config
        replay_size = config.critic_replay if any(update.replays for update in learner.method.updates) else 0
        shape = config.num_envs, config.rollout_steps, config.whole_episodes, replay_size
        devices = learner.method.placement.devices or jax.local_devices()[:1]
        game = Game(env, learner.network, branches=len(devices) == 1 and devices[0].platform == "cpu")
        self._learner, self.program = learner, Program(game, learner.method, *shape)

    def with_copies(self, state: State, latest: Checkpoint | None) -> State:
        """`state` with the copies that `latest` holds, or with new ones if the settings have changed what they are."""
        state = state._replace(carried=self.program.blank())
        if latest is not None and _same_environment(self._learner.config, latest):
            with contextlib.suppress(RunError):  # their number or the rollout's length has changed
                state = state._replace(carried=latest.fill({"carried": state.carried})["carried"])
        return state._replace(carried=self.program.place(state.carried))

    def iterate(self, state: State) -> tuple[State, Metrics, list[Episode]]:
        """The state after one more iteration, its metrics, and the episodes that ended in it."""
        config, program, dials = self._learner.config, self.program, self._learner.dials(state)
        left = min((config.steps or math.inf) - state.steps, config.steps_per_iteration)
        rows, persistence = rows_in_use(config, state.steps), noise_persistence(config, state.steps)
        terms = Terms(np.int32(rows), np.int32(left), np.float32(persistence))
        key = generator(config.seed, Stream.ACTIONS, state.iterations).integers(2**32, size=2, dtype=np.uint32)
        before: Any = program.method.placement.whole(Learned.of(state))
        carried = state.carried
        if not config.jit:  # or NumPy arrays would reach code that is written for JAX's
            before, carried, key, terms = jax.device_put((before, carried, key, terms))
        learned, after, metrics, outcome = iterate(program, before, carried, key, terms, dials)
        fetched, metrics, outcome = jax.tree.map(np.asarray, (learned._replace(optimizers={}), metrics, outcome))
        if not outcome.sound:
            rollout, tally = jax.device_get(only_collect(program, before, carried.copies, key, terms))
            unrepeated = EnvError("The environment gave NaN or infinity, but not when asked again. Make it pure.")
            raise first_fault(program.game.env.facts, rollout, tally.length) or unrepeated
        steps = int(outcome.steps.sum())
        result = (fetched._replace(optimizers=learned.optimizers), metrics) if steps else None
        concluded, metrics = self._learner.conclude(state, result, steps, dials)
        return concluded._replace(carried=after), metrics, _episodes(outcome, state.steps)

    def call(self, method: str, *args: Any, **kwargs: Any) -> list[Any]:
        raise ConfigError(
            f"A JAX environment is compiled, so a callback cannot call its {method}(). Keep what changes in its state."
        )


def _same_environment(config: Config, latest: Checkpoint) -> bool:
    now = plain({name: getattr(config, name) for name in ENVIRONMENT})
    return all(now[name] == latest.settings.get(name) for name in ENVIRONMENT)


def _episodes(outcome: Outcome, steps: int) -> list[Episode]:
    tally, (rows, copies) = outcome.tally, outcome.ended.nonzero()
    columns = steps + outcome.steps.cumsum()[rows], copies, tally.total[rows, copies], tally.length[rows, copies]
    numbers = {name: values[rows, copies].tolist() for name, values in tally.info.items()}
    infos = [{name: each[n] for name, each in numbers.items() if math.isfinite(each[n])} for n in range(len(rows))]
    return list(map(Episode, *(column.tolist() for column in columns), infos))
