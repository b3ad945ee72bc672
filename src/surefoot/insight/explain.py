"""`explain`: a page that teaches the method."""

import os
import tempfile
from pathlib import Path
from typing import Any

from surefoot.errors import RunError
from surefoot.insight import corridor, lessons
from surefoot.insight.comparison import Panel, draw_comparison
from surefoot.insight.outputs import Output
from surefoot.insight.pages import Html, element, figure, section, table, write_page
from surefoot.machine import prepare_jax
from surefoot.studies.compare import compare
from surefoot.studies.results import Comparison
from surefoot.training.view import choose_view

TITLE = "From REINFORCE to PPO"
_ITERATIONS = 40

# The presets pin every other setting, so the page does not drift with Surefoot's defaults. TRPO needs its critic apart
# from its actor, and PPO gets the same, so that the two differ only in how the actor moves.
_VARIANTS: dict[str, dict[str, Any]] = {
    "REINFORCE": {"preset": "corridor-reinforce"},
    "TRPO": {
        "preset": "corridor-ppo",
        "algorithm": "trpo",
        "whole_episodes": True,
        "epochs": 4,
        "minibatch_size": None,
    },
    "PPO": {"preset": "corridor-ppo", "shared": False, "update": "separate"},
}


def explain(out: str | os.PathLike[str] = "explain.html", *, seeds: int = 5, quiet: bool = False) -> Path:
    """Write one HTML page that teaches PPO and works offline, and return its path.

    It trains three algorithms on the corridor, `seeds` times each. An earlier copy of the page is replaced.
    """
    output = Output.claim(out, "explain", (".html", ".htm"))
    prepare_jax()
    view = choose_view(quiet)
    view.say("Training REINFORCE, TRPO and PPO on the corridor, and drawing the figures.")
    with tempfile.TemporaryDirectory() as scratch:
        race = _race(Path(scratch), seeds)
        parts = [_opening(), _loop(), _advantages(), _reuse(), _cliff(), _clipping(), _results(race)]
    write_page(output, TITLE, parts)
    view.say(f"The page is in {output.path}")
    return output.path


def _race(folder: Path, seeds: int) -> Comparison:
    race = compare(
        variants=_VARIANTS, seeds=seeds, out=folder, quiet=True, iterations=_ITERATIONS, eval_every=600, workers=0
    )
    if race.failures:
        raise RunError(f"A run on the corridor failed: {race.failures}")
    return race


def _opening() -> Html:
    return section(
        "The idea",
        "A policy π gives each action a probability. A policy gradient makes actions that turned out better than"
        " expected more likely, and the others less likely. The methods on this page share that idea. They differ in"
        " how they judge an action, and in how far they dare to move on one batch of experience.",
        f"The example throughout is a corridor of {corridor.CELLS} cells, numbered from 0. The agent must step left or"
        f" right {corridor.HORIZON} times. A step pays more the nearer it ends to the middle, and falling off either"
        " end costs 1 and ends the episode. The best return is 35. Every figure was computed when this page was"
        " written, by the functions that Surefoot trains with.",
    )


def _loop() -> Html:
    return section(
        "1. Collect, estimate, update",
        "Play the current policy for a while. Estimate the advantage A of each step: how much better its action did"
        " than the policy usually does from that state. Then move the policy towards the actions with positive"
        " advantage. The batch describes the policy that played it, so it is then thrown away.",
        figure(
            lessons.loop(),
            "One iteration of PPO, for a policy that keeps too far to the left. In the cells on the left, going right"
            " has the higher advantage, and the update makes it more likely there.",
        ),
        "REINFORCE takes the rewards that followed an action as its advantage, and makes one gradient step on"
        " log π(a|s) × A. It needs nothing else, but luck in all the later steps is counted as merit of this one.",
    )


def _advantages() -> Html:
    return section(
        "2. A critic, and how far to trust it",
        "A critic V learns what return to expect from each state. It can stand in for rewards that are still to come,"
        " which removes their noise and brings in its own errors. Generalized advantage estimation (GAE) blends the"
        " two with one number, λ. The discount γ makes distant rewards count for less.",
        element("pre", "δₜ = rewardₜ + γ V(sₜ₊₁) − V(sₜ)\nAₜ = δₜ + γλ δₜ₊₁ + (γλ)² δₜ₊₂ + …"),
        figure(
            lessons.advantage_weights(),
            f"What one advantage is made of, with γ = {lessons.GAMMA:g}. The value of the state itself is always"
            " subtracted, and is not shown.",
        ),
        "At λ = 0, one real reward counts and the critic guesses all the rest: little noise, and as much bias as the"
        " critic has. At λ = 1, every reward counts and the critic is only a baseline. A2C is REINFORCE with this kind"
        " of advantage. The setting is gae_lambda.",
    )


def _reuse() -> Html:
    return section(
        "3. Using a batch more than once",
        "After one gradient step, the batch comes from a policy that is no longer ours. It can still be used if each"
        " sample is weighted by how much likelier its action has become. That gives the surrogate objective:",
        element("pre", "r = π(a|s) / π_old(a|s)\nsurrogate = mean of r × A"),
        figure(
            lessons.weight_variance(),
            "Importance weights between two Gaussian policies of equal width, as their means part. The KL divergence"
            " measures how far apart the policies are.",
        ),
        "The weights always average 1, but as the policies part, most shrink towards 0 and a rare few become huge."
        " The estimate then rests on a handful of samples. Far out, a typical batch holds none of the largest weights,"
        " so it does not even show how unreliable it is.",
    )


def _cliff() -> Html:
    return section(
        "4. The policy cliff",
        "Even with endless data the surrogate goes wrong, because it assumes that the new policy visits the states that"
        " the old one did. At the old policy it has the value and the slope of the true return. Further away it"
        " promises gains that are not there.",
        figure(
            lessons.cliff(),
            "The same policy, pushed to the right. All three curves are exact, with no sampling. The old"
            " policy seldom saw the right end, so the surrogate does not know that the new one walks off it.",
        ),
        "A step over the cliff is costly, since the damaged policy collects the next batch. TRPO therefore maximizes"
        " the surrogate only within a trust region: the mean KL from the old policy may not pass max_kl. It finds the"
        " direction by conjugate gradients, and shortens the step until the bound holds and the surrogate improves.",
    )


def _clipping() -> Html:
    return section(
        "5. PPO: take away the reason to go far",
        "PPO gets a similar effect from ordinary gradient steps. Once a ratio has moved by more than ε in the direction"
        " that its advantage asks for, moving it further gains nothing. A move in the wrong direction counts in full."
        " So the objective never exceeds the surrogate, and in the figure above it levels off before the cliff.",
        element("pre", "objective = mean of min(r × A, clip(r, 1 − ε, 1 + ε) × A)"),
        figure(
            lessons.clipping(),
            f"The objective for one sample, with ε = {corridor.CLIP:g} and a dual clip of {lessons.DUAL_CLIP:g}. Where"
            " a line is flat, the sample has no gradient.",
        ),
        "One case is left unbounded: a bad action that has become far likelier can outweigh the rest of the batch. The"
        " dual clip puts a floor under it. Neither clip is a constraint, since the other samples can still push a ratio"
        " out of range. That is why a run reports its KL and its clip fraction: the share of ratios outside 1 ± ε.",
    )


def _results(race: Comparison) -> Html:
    shown: list[Panel] = [("training", "steps"), ("training", "seconds"), ("kl", "steps"), ("clip_fraction", "steps")]
    return section(
        "6. REINFORCE, TRPO and PPO on the corridor",
        f"Each gets the same actor, the same seeds and {_ITERATIONS} batches of 12 episodes. REINFORCE makes one"
        " gradient step a batch, with no critic. TRPO makes one step as long as its bound allows, and PPO makes four"
        " clipped steps; both of them have a critic of their own.",
        figure(
            draw_comparison(race, shown, columns=2),
            "Returns of the training episodes, whose actions are sampled, and how far each update moved the policy."
            " Only PPO clips: for the others, the clip fraction is the share of ratios that it would have clipped.",
        ),
        table(race.cells(), race.legend),
        "The table judges each policy by its likeliest actions, which are right long before they are certain. One small"
        " task and one choice of settings do not rank the methods. To see what each idea buys on a task of your own:",
        element("pre", "surefoot compare CartPole-v1 --algorithms reinforce,a2c,trpo,ppo --steps 100000"),
    )
