"""The host's side of a compiled iteration: the numbers that go in, and the metrics and episodes that come out."""

import contextlib
import functools
import math
import time
from concurrent.futures import Future
from typing import Any, NamedTuple

import jax
import numpy as np

from surefoot.config.files import plain
from surefoot.config.settings import Config
from surefoot.envs.jax_env import KEY, JaxEnv
from surefoot.errors import ConfigError, EnvError, RunError
from surefoot.learning.optimizers import OptimizerState
from surefoot.policy.layers import Weights
from surefoot.runs.checkpoints import Checkpoint
from surefoot.runs.trust import ENVIRONMENT
from surefoot.seeds import Stream, generator
from surefoot.training.budget import share_spent
from surefoot.training.collect import noise_persistence, rows_in_use
from surefoot.training.compiled.ahead import Ahead
from surefoot.training.compiled.collect import Terms
from surefoot.training.compiled.copies import Game
from surefoot.training.compiled.faults import first_fault
from surefoot.training.compiled.iteration import Carried, Chance, Outcome, Program, gather, learn, only_collect
from surefoot.training.compiled.programs import compiled
from surefoot.training.improvement import Dials, Learned, Update, Updated, improve, owned
from surefoot.training.learner import Learner
from surefoot.training.roster import Episode
from surefoot.training.state import Metrics, State
from surefoot.training.threads import meanwhile
from surefoot.training.trainer import Iterated

_MOST_NUMBERS_BRIEF = 64  # in a copy's state and observation


class _Stepped(NamedTuple):
    """What an iteration leaves for the host, apart from the state."""

    metrics: Metrics
    outcome: Outcome
    collecting: float  # the share of its time


class CompiledTrainer:
    """Collects and learns with no call for any one step. The copies are part of the `State`, and are saved with it."""

    def __init__(self, env: JaxEnv, learner: Learner) -> None:
        config = learner.config
        replay_size = config.critic_replay if any(update.replays for update in learner.method.updates) else 0
        shape = config.num_envs, config.rollout_steps, config.whole_episodes, replay_size
        game = Game.create(env, learner.network, learner.method.placement.devices)
        self._learner, self.program = learner, Program(game, learner.method, *shape)
        self._gather, self._learn = (compiled(f, game.on_one_cpu, _is_brief(config, game)) for f in (gather, learn))
        self._ahead = Ahead(self._step)
        self._rehearsals: dict[Update, Future[Any]] | None = None
        # To hand a program a NumPy array takes Python's lock back and forth, or a transfer to a GPU.
        self._latest: tuple[State, Learned, Chance] | None = None  # a state, and its arrays on the device
        self._number = functools.lru_cache(256, typed=True)(jax.device_put)

    def with_copies(self, state: State, latest: Checkpoint | None) -> State:
        """`state` with the copies that `latest` holds, or with new ones if the settings have changed what they are."""
        state = state._replace(carried=self.program.blank())
        if latest is not None and _same_environment(self._learner.config, latest):
            with contextlib.suppress(RunError):  # their number or the rollout's length has changed
                state = state._replace(carried=latest.fill({"carried": state.carried})["carried"])
        return state._replace(carried=self.program.place(state.carried))

    def iterate(self, state: State) -> Iterated:
        started, config = time.perf_counter(), self._learner.config
        may_be_last = share_spent(config, state.steps + config.steps_per_iteration, state.iterations + 1, 0) == 1
        after, stepped = self._ahead(state, may_be_last) if self.program.method.overlaps else self._step(state)
        collecting = stepped.collecting * (time.perf_counter() - started)
        return Iterated(after, stepped.metrics, _episodes(stepped.outcome, state.steps), collecting)

    def _step(self, state: State) -> tuple[State, _Stepped]:
        started, config, method = time.perf_counter(), self._learner.config, self.program.method
        left = min((config.steps or math.inf) - state.steps, config.steps_per_iteration)
        rows, persistence = rows_in_use(config, state.steps), noise_persistence(config, state.steps)
        terms, dials = Terms(np.int32(rows), np.int32(left), np.float32(persistence)), self._learner.dials(state)
        (before, chance), (terms, numbers) = self._on_device(state), jax.tree.map(self._number, (terms, dials))
        carried = state.carried if config.jit else jax.device_put(state.carried)
        arguments = self.program, before._replace(optimizers={}), carried, chance, terms
        if self._rehearsals is None:
            self._rehearsals = self._rehearse(before, chance, arguments, numbers)
        prepared, carried, outcome, next_chance = self._gather(*arguments, numbers)
        outcome, collecting = jax.tree.map(np.asarray, outcome), time.perf_counter() - started
        if not outcome.sound:
            raise _fault(*arguments)

        def take(update: Update, weights: Weights, optimizer: OptimizerState) -> Updated:
            if self._rehearsals and update in self._rehearsals:
                self._rehearsals.pop(update).exception()  # waits; the real call would meet the same error
            weights = method.placement.whole(weights)
            return self._learn((method, update), weights, optimizer, prepared.lesson, chance, numbers)

        steps = int(outcome.tally.steps.sum())
        result = improve(method, before, prepared, take) if steps else None
        after, metrics = self._learner.conclude(state, result, steps, dials)
        after = after._replace(carried=carried)
        self._latest = after, result[0] if result else before, next_chance
        return after, _Stepped(metrics, outcome, collecting / (time.perf_counter() - started))

    def _on_device(self, state: State) -> tuple[Learned, Chance]:
        if self._latest and self._latest[0] is state:
            return self.program.method.placement.whole(self._latest[1:])
        key = generator(self._learner.config.seed, Stream.ACTIONS).integers(2**32, size=KEY.shape, dtype=np.uint32)
        arrays = Learned.of(state), Chance.at(key, np.uint32(state.iterations))
        return self.program.method.placement.whole(jax.device_put(arrays))

    def _rehearse(
        self, learned: Learned, chance: Chance, arguments: tuple[Any, ...], dials: Dials
    ) -> dict[Update, Future[Any]]:
        """Have the updates compile at the same time as the rollout."""
        if not (method := self.program.method).overlaps or method.placement.devices:  # shapes tell nothing of places
            return {}
        self._gather.lower(*arguments, dials)  # before the updates take Python's lock, so that a core has work
        lesson = self._gather.eval_shape(*arguments, dials)[0].lesson

        def rehearse(update: Update) -> None:
            own = owned(update.plan, learned.weights), learned.optimizers[update.role]
            self._learn.lower((method, update), *own, lesson, chance, dials).compile()

        return {update: meanwhile(functools.partial(rehearse, update)) for update in method.updates}

    def abandon(self, copies: np.ndarray) -> None:
        """Evaluation has copies of its own, so there is nothing to give up."""

    def call(self, method: str, *args: Any, **kwargs: Any) -> list[Any]:
        raise ConfigError(
            f"A JAX environment is compiled, so a callback cannot call its {method}(). Keep what changes in its state."
        )


def _is_brief(config: Config, game: Game) -> bool:
    """Whether compiling is likely to take longer than running: a small task that ends at its target."""
    copy = game.blank(1)
    numbers = sum(array.size for array in jax.tree.leaves((copy.state, copy.observation)))
    return config.target is not None and numbers <= _MOST_NUMBERS_BRIEF


def _fault(program: Program, learned: Learned, carried: Carried, chance: Chance, terms: Terms) -> EnvError:
    """What was wrong with the rollout of these arguments."""
    again = compiled(only_collect, program.game.on_one_cpu)
    rollout, tally = jax.device_get(again(program, learned, carried.copies, chance, terms))
    unrepeated = EnvError("The environment gave NaN or infinity, but not when asked again. Make it pure.")
    return first_fault(program.game.env.facts, rollout, tally.length) or unrepeated


def _same_environment(config: Config, latest: Checkpoint) -> bool:
    now = plain({name: getattr(config, name) for name in ENVIRONMENT})
    return all(now[name] == latest.settings.get(name) for name in ENVIRONMENT)


def _episodes(outcome: Outcome, steps: int) -> list[Episode]:
    tally, (rows, copies) = outcome.tally, outcome.ended.nonzero()
    after_row = steps + tally.steps.sum(1).cumsum()
    columns = after_row[rows], copies, tally.total[rows, copies], tally.length[rows, copies]
    numbers = {name: values[rows, copies].tolist() for name, values in tally.info.items()}
    infos = [{name: each[n] for name, each in numbers.items() if math.isfinite(each[n])} for n in range(len(rows))]
    return list(map(Episode, *(column.tolist() for column in columns), infos, strict=True))
