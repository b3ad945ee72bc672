"""From a request to resolved settings and open environments. This runs before JAX loads, so workers start meanwhile."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from surefoot.config import defaults
from surefoot.config.layers import Request
from surefoot.config.relevance import has_schedule, refuse_ignored
from surefoot.config.settings import Config
from surefoot.envs import ale, envpool
from surefoot.envs.batch import Batch
from surefoot.envs.fleet import Fleet
from surefoot.envs.probe import Facts
from surefoot.envs.source import Source
from surefoot.errors import ConfigError, EnvError
from surefoot.machine import usable_cores
from surefoot.training.budget import budget_in_words
from surefoot.training.view import View

if TYPE_CHECKING:
    from surefoot.cluster.copies import RemoteCopies

_NAMES = {"envpool": "EnvPool", "ale": "ale-py's vector environment"}


@dataclass
class Setup:
    """A run that is ready to start."""

    config: Config
    facts: Facts
    training: "Batch | RemoteCopies | None"  # None when EnvPool or a compiled program trains
    evaluation: Batch | None  # None when evaluation borrows the training copies
    stepping: str  # where the copies run, and why
    view: View
    callback: Callable[[Any], object] | None
    started: float
    jax_env: Any = None  # the JaxEnv, where compiled programs step it and learn

    def announce(self, folder: object, steps: int = 0) -> None:
        """Say what is about to happen."""
        config = self.config
        budget = budget_in_words(dict(config))
        goal = budget if config.target is None else f"a score of {config.target:g}, within {budget}"
        action = f"Resuming at step {steps:,}:" if steps else "Training"
        name = Source(config.env).name
        self.view.say(f"{action} {config.algorithm.upper()} on {name} to {goal}, seed {config.seed}, in {folder}")
        masks = f"; action masks from {self.facts.mask_source}" if self.facts.mask_source else ""
        horizon = f", schedule horizon {config.schedule_steps:,} steps" * has_schedule(config)
        rows = "steps" if config.action_repeat == 1 else f"decisions of {config.action_repeat} steps"
        self.view.say(f"{config.num_envs} × {config.rollout_steps} {rows} a rollout{horizon}{masks}. {self.stepping}")


@contextlib.contextmanager
def prepare(request: Request, view: View, callback: Callable[[Any], object] | None, started: float) -> Iterator[Setup]:
    """Inspect the environment, settle every setting, and open the copies. They are closed on the way out."""
    chooses_again = request.backend_was_auto and callback is not None
    asked = Config(**request.settings | ({"backend": "auto"} if chooses_again else {}))
    if asked.env is None:
        raise ConfigError("Nothing to train on. Name an environment, as in: surefoot train CartPole-v1")
    source = Source(asked.env, asked.env_kwargs, asked.wrappers)
    backend, obstacle = _choose_backend(asked, source, callback is not None)
    native = backend != "gymnasium"
    with contextlib.ExitStack() as stack:
        fleet = stack.enter_context(Fleet(source, asked.num_envs, asked.workers, asked.step_timeout, asked.restarts))
        facts = fleet.facts
        if facts.is_jax or asked.backend == "jax":
            backend, obstacle = _choose_for_jax(asked, facts)
            native = backend == "jax"
        fixed_copies = facts.vector_size or (1 if source.is_instance else None)
        config = defaults.resolve(request.settings | {"backend": backend}, facts, fixed_copies)
        refuse_ignored(config, request.typed, bool(facts.actions.bounded))
        if fixed_copies and config.eval_num_envs and config.eval_env is None:
            raise ConfigError("An environment that is already made has no more copies. Set eval_env to evaluate apart.")

        fleet.start_workers(config.eval_num_envs if native or config.ray else config.num_envs)
        training: Batch | RemoteCopies | None = None if native or config.ray else fleet.open(range(config.num_envs))
        if config.ray:
            from surefoot.cluster.copies import open_copies

            fleet.discard()
            training = remote = stack.enter_context(open_copies(source, facts, config))
        evaluation, first = None, 0 if native else config.num_envs
        indices = range(first, first + config.eval_num_envs)
        if config.eval_env is not None:
            evaluation = fleet.open_other(Source(config.eval_env), indices)
            require_same_spaces(facts, evaluation.facts, "eval_env")
        elif indices and backend != "jax" and (config.eval_every != 0 or config.score_episodes != 0):
            evaluation = fleet.open(indices)
        if backend == "ale":
            training = ale.AleBatch(source, facts, config.num_envs, min(usable_cores(), config.num_envs))
        if backend == "jax":
            stepping = "Stepping the JAX environment inside a compiled program."
        elif native:
            stepping = f"Stepping {_NAMES[backend]}; evaluating on {fleet.describe()}."
        elif config.ray:
            stepping = f"Stepping {remote.describe()}{f'; evaluating on {fleet.describe()}' if evaluation else ''}."
        else:
            stepping = f"Stepping {fleet.describe()}.{f' {obstacle}.' if obstacle else ''}"
        jax_env = source.make().jax_env if backend == "jax" else None
        yield Setup(config, facts, training, evaluation, stepping, view, callback, started, jax_env)


def _choose_backend(asked: Config, source: Source, has_callback: bool) -> tuple[str, str | None]:
    """What steps the training copies, and if a faster way was passed over, why."""
    if asked.ray and asked.backend not in ("auto", "gymnasium"):
        raise ConfigError(f"Ray's actors step Gymnasium's environments. Leave out backend={asked.backend}, or ray.")
    if asked.backend in ("gymnasium", "jax") or asked.ray:  # only the environment can say whether jax fits
        return "gymnasium", None
    native = asked.backend if asked.backend != "auto" else "ale" if source.game else "envpool"
    obstacle = ale.obstacle(source) if native == "ale" else envpool.obstacle(source, asked.backend == "envpool")
    if asked.backend != "auto":
        if obstacle:
            raise ConfigError(f"backend={native} cannot be used: {obstacle}. Or use backend=gymnasium.")
        return native, None
    needs_gymnasium = {
        "a callback may call the environments' methods": has_callback,
        "num_envs=1 is a single copy, evaluation included": asked.num_envs == 1,
        "eval_num_envs=0 evaluates on the training copies": asked.eval_num_envs == 0,
        "step_timeout and restarts watch worker processes": asked.step_timeout or asked.restarts,
    }
    reasons = (f"Not {_NAMES[native]}, since {why}" for why, applies in needs_gymnasium.items() if applies)
    if obstacle := obstacle or next(reasons, None):
        return "gymnasium", obstacle if native == "ale" or source.name in envpool.EQUIVALENT else None
    return native, None


def _choose_for_jax(asked: Config, facts: Facts) -> tuple[str, str | None]:
    """As `_choose_backend`, for a JAX environment or a request for one."""
    obstacles = {
        "the environment is not a JAX environment, or has Gymnasium wrappers": not facts.is_jax,
        "Ray's actors step the copies": asked.ray,
        "workers, step_timeout and restarts are for worker processes": (
            asked.workers not in ("auto", 0) or asked.step_timeout or asked.restarts
        ),
        "eval_num_envs=0 evaluates on the training copies": asked.eval_num_envs == 0,
    }
    obstacle = next((why for why, applies in obstacles.items() if applies), None)
    if obstacle and asked.backend == "jax":
        raise ConfigError(f"backend=jax cannot be used: {obstacle}. Or use backend=gymnasium.")
    if obstacle or asked.backend == "gymnasium":
        return "gymnasium", obstacle and f"Not inside a compiled program, since {obstacle}"
    return "jax", None


def require_same_spaces(trained: Facts, other: Facts, what: str) -> None:
    """Raise unless a policy for one environment can play the other. Observation bounds may differ."""
    ours, theirs = trained.observations, other.observations
    if ours.signature != theirs.signature or trained.action_space != other.action_space:
        raise EnvError(
            f"The spaces of {what} differ from those that the agent trains on. Use an environment that matches.\n"
            f"  agent: {trained.observation_space} → {trained.action_space}\n"
            f"  {what}: {other.observation_space} → {other.action_space}"
        )
    if trained.mask_source and not other.mask_source:
        raise EnvError(f"The agent trains with action masks, and {what} gives none. Use an environment that does.")
