"""`imitate`: a run whose policy is cloned from demonstrations."""

import os
import time
from typing import Any

from surefoot.config.layers import ConfigLike, Request, gather
from surefoot.config.settings import Config, group_of
from surefoot.envs.probe import Facts
from surefoot.errors import ConfigError
from surefoot.imitation import files
from surefoot.imitation.checks import checked, outside_bounds
from surefoot.imitation.demonstrations import Demonstrations
from surefoot.machine import prepare_jax
from surefoot.paths import user_path
from surefoot.runs.folder import Run, has_begun
from surefoot.runs.trust import ENVIRONMENT
from surefoot.training.api import new_run
from surefoot.training.playing import named_settings
from surefoot.training.view import View, choose_view

HOLDOUT, LEARNING_RATE, MINIBATCH_SIZE = 0.1, 3e-3, 256
_LOG_STD = -1.0
# The settings that shape a clone, judge it, or cannot change once a run has begun.
IMITATE_SETTINGS = (
    *ENVIRONMENT[1:],
    *("algorithm", "seed", "out", "jit", "tensorboard", "gamma", "normalize_observations", "normalize_values"),
    *("optimizer", "update"),
    *(name for name in Config.model_fields if group_of(name) in ("stepping", "evaluation", "network")),
)
_FIGURES = {
    "accuracy": "{:.1%} of the choices match",
    "action_error": "continuous actions are off by {:.2g}",
    "explained_variance": "the critic explains {:z.0%} of the returns' variance",
}


def imitate(
    env: Any,
    demonstrations: Any,
    *,
    holdout: float = HOLDOUT,
    epochs: int | None = None,
    learning_rate: float = LEARNING_RATE,
    minibatch_size: int = MINIBATCH_SIZE,
    preset: str | None = None,
    config: ConfigLike | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Run:
    """Clone a policy from demonstrations, and return its run folder, which is an ordinary run at step 0.

    `demonstrations` is an `.npz` file, a mapping of the same arrays, or a Minari dataset: its folder, its local id or
    itself. A `holdout` share of the episodes decides when to stop, after at most `epochs`. These, `learning_rate` and
    `minibatch_size` are the cloning's own. The other keywords are settings of the run, as for `train`.
    """
    started, view = time.monotonic(), choose_view(quiet)
    own = Config(learning_rate=learning_rate, minibatch_size=minibatch_size, epochs=1 if epochs is None else epochs)
    if not (isinstance(holdout, int | float) and 0 <= holdout < 1):
        raise ConfigError(f"holdout cannot be {holdout!r:.80}. Give the share of the episodes, from 0 to below 1.")
    named_settings(settings, IMITATE_SETTINGS, "cloning", "Give it to the training that starts from the clone.")
    request = _request(gather(preset, config, settings | {"env": env}))
    with new_run(request, preset, view, None, started) as (setup, writer):
        data = _load(demonstrations, setup.facts, view)
        view.say(f"Cloning {len(data.lengths):,} episodes, {data.lengths.sum():,} steps, in {writer.shown_path}")
        import jax

        from surefoot.imitation.clone import clone
        from surefoot.training.session import run_session
        from surefoot.training.start import cautious

        prepare_jax()
        setup.config = cautious(setup.config, request.settings)
        options: dict[str, Any] = {"holdout": holdout, "epochs": epochs and own.epochs}
        options |= {"learning_rate": own.learning_rate, "minibatch_size": own.minibatch_size or len(data.valid)}
        with jax.disable_jit(not setup.config.jit):
            policy, figures = clone(data, setup.config, setup.facts, view, **options)
        view.say(_described(figures))
        origin = os.fspath(demonstrations) if isinstance(demonstrations, str | os.PathLike) else None
        if origin and (path := user_path(origin)).exists():
            origin = str(path.resolve())
        imitation = {"demonstrations": origin, "options": options, **figures}
        try:
            return run_session(setup, writer, start=policy, imitation=imitation)
        finally:
            if has_begun(writer.path):  # a clone whose scoring was interrupted can still be resumed
                writer.record_imitation(imitation)


def _request(request: Request) -> Request:
    """Whatever a file of settings says, a clone needs no run and no cluster. It has less noise than a new policy."""
    asked = Config(**request.settings)
    if asked.action_repeat > 1:
        raise ConfigError(
            "Demonstrations have an action for every step, so a clone cannot hold its own. Clone with action_repeat=1,"
            f" and then train with --start-from CLONE --action-repeat {asked.action_repeat}."
        )
    settings = {name: value for name, value in request.settings.items() if name not in ("start_from", "ray")}
    typed = [name for name in request.typed if name != "ray_actors"]
    return Request({"log_std": min(max(_LOG_STD, asked.log_std_min), asked.log_std_max)} | settings, typed)


def _load(source: Any, facts: Facts, view: View) -> Demonstrations:
    arrays = checked(files.read(source, facts), facts)
    data = Demonstrations.of(arrays, facts)
    for name in outside_bounds(arrays, facts):
        view.alert(f"`{name}` of the demonstrations leaves the bounds of its space. Check its units and its order.")
    if facts.mask_source and data.mask is None:
        view.alert("The environment has action masks, and the demonstrations have no `masks`. All options count.")
    if data.reward is None:
        view.say("The demonstrations have no `rewards`, so no critic is fitted.")
    return data


def _described(figures: dict[str, Any]) -> str:
    count = figures["held_out_episodes"]
    where = f"On {count:,} held-out episode{'s' * (count > 1)}" if count else "With no episode held out"
    found = ", ".join(form.format(figures[name]) for name, form in _FIGURES.items() if name in figures)
    return f"{where}, after {figures['epochs']:.4g} epochs, {found}."
