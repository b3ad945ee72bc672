"""The doctor's rules, a function for each finding. Returns are compared only with one another and with the goal."""

import math
from typing import Any

import numpy as np

from surefoot.config.settings import NATIVE_BACKENDS, Config
from surefoot.errors import command_line
from surefoot.runs.findings import Finding
from surefoot.runs.vitals import Vitals

_DEFAULT = Config()
_USUAL_KL = 0.02
_LARGE_KL, _LEAP_KL = 0.2, 2.0
_SMALL_KL = 1e-4
_LEAST_EXPLAINED = 0.4  # targets hold the critic's own values, so even a frozen one explains some
_NOTHING_EXPLAINED = 0.15
_LEAST_ENTROPY = 0.1  # as a share of the first
_SMALL_SIGMA = 0.08
_LARGE_SIGMA = 1.5
_SATURATED_BY_NOISE, _SATURATED_BY_MEANS = 0.6, 0.9
_COLLAPSE = 0.5  # the share of the gain that is lost
_COLLECTING = 0.9  # as a share of the time
_SLOW_STEP_SECONDS = 2e-4


def no_reward(run: Vitals) -> Finding | None:
    """Every step pays the same, and so does every episode. Where only lengths differ, they are the signal."""
    rewards, returns = run.column("reward"), run.episodes[:, 1]
    if not len(rewards) or (len(returns) and np.ptp(returns)):
        return None
    # A hold that its episode cuts short pays less than the others, so there many equal returns have to be enough.
    held, varied = run.config.action_repeat > 1, np.ptp(rewards) or run.column("reward_std").any()
    if varied and not (held and run.stretches):
        return None
    paid = f"In {run.steps:,} steps," if held else f"All {run.steps:,} steps paid {rewards[0]:.4g}, and"
    if held and not varied:
        paid += f" every decision paid {rewards[0]:.4g}, and"
    episodes = f"all {len(returns):,} episodes returned {returns[0]:.4g}" if len(returns) else "no episode ended"
    persistence = max(0.95, _rounded(1 - (1 - run.config.noise_persistence) / 2))
    return Finding(
        "no_reward",
        "No reward has ever told one action from another.",
        f"{paid} {episodes}.",
        "Make exploration keep its direction for longer, so that it travels further. If that finds nothing, check"
        " that the reward can be reached, and then shape it, start nearer to it, or begin from demonstrations.",
        run.accepted({"noise_persistence": min(persistence, 0.99), **_wider_noise(run, 0.0)}),
    )


def steps_too_large(run: Vitals) -> Finding | None:
    """The KL is high for a while. It can fall afterwards, once a wrecked policy is certain of itself."""
    spans = ("first iterations", "first quarter", "second quarter", "third quarter", "last quarter")
    medians = np.nan_to_num([run.opening("kl"), *run.quarters("kl")])
    evidence = f"In the {spans[medians.argmax()]} of the run, an iteration moved the policy by a median KL"
    if (kl := float(medians.max())) <= _LARGE_KL:
        leaps = run.column("kl")[run.column("kl") > _LEAP_KL]  # from one certainty to another, with 0 in between
        if len(leaps) < max(3, len(run.rows) / 20):
            return None
        kl, evidence = float(np.median(leaps)), f"{len(leaps):,} iterations moved the policy by a median KL"
    return Finding(
        "steps_too_large",
        "The policy's steps are too large.",
        f"{evidence} of {kl:.2g}. About {_USUAL_KL} is usual for PPO.",
        "Each update goes further than its samples can vouch for. Take smaller steps.",
        _smaller_steps(run, math.sqrt(_USUAL_KL / kl)),
    )


def steps_too_small(run: Vitals) -> Finding | None:
    """The KL is tiny throughout. One that becomes so later is a policy that has settled."""
    kl = run.median("kl")
    if not np.max([run.opening("kl"), *run.quarters("kl")]) < _SMALL_KL or (run.column("kl") > _LEAP_KL).any():
        return None
    return Finding(
        "steps_too_small",
        "The policy's steps are too small.",
        f"An iteration moved the policy by a median KL of {max(kl, 0):.2g}. About {_USUAL_KL} is usual for PPO.",
        "The policy hardly changes. Let it move further.",
        _larger_steps(run, math.sqrt(_USUAL_KL / max(kl, 1e-12))),
    )


def saturated_actions(run: Vitals) -> Finding | None:
    """Actions sit at their bounds. That is the best policy for some tasks, so noise or a stall must go with it."""
    config, share, sigma = run.config, run.median("saturation", 0.75), math.exp(run.median("log_std", 0.75))
    settings: dict[str, Any]
    if share > _SATURATED_BY_NOISE and sigma > _LARGE_SIGMA:
        advice = "The noise is wider than the range of the actions, and drowns the policy's choice. Narrow it."
        settings = {"entropy": 0.0, "log_std_max": max(min(config.log_std_max, 0.0), config.log_std_min)}
        settings["log_std"] = max(min(config.log_std, _DEFAULT.log_std, config.log_std_max), config.log_std_min)
    elif share > _SATURATED_BY_MEANS and run.stuck:
        advice = "The means have left the range, where all samples act alike and teach nothing. Pull them back."
        settings = {"action_penalty": _rounded(max(0.05, 4 * config.action_penalty))}
    else:
        return None
    return Finding(
        "saturated_actions",
        "Actions are stuck at their bounds.",
        f"In the last quarter of the run, {share:.0%} of actions were at a bound, and σ was {sigma:.2g} on a range"
        " of ±1.",
        advice,
        run.accepted(settings),
    )


def exploration_collapsed(run: Vitals) -> Finding | None:
    """The policy has stopped trying things. So has one that masters its task, so a stall must go with it.

    The entropy can stay high among actions that make no difference. Returns that never vary then give it away.
    """
    entropy = run.column("entropy")
    if len(run.column("log_std")):
        first, last = math.exp(run.opening("log_std")), math.exp(run.median("log_std", 0.75))
        if not (last < _SMALL_SIGMA and (run.stuck or first < _SMALL_SIGMA)):
            return None
        evidence = f"σ was {first:.2g} at first and {last:.2g} in the last quarter of the run, on a range of ±1."
        settings = _wider_noise(run, _DEFAULT.log_std)
        settings["log_std_min"] = max(run.config.log_std_min, -1.5)
        advice = (
            "The policy tries too little to find anything better. Start with more noise, and keep a floor under it."
        )
    else:
        last = run.median("entropy", 0.75)
        # The first update may already have ended it, and its KL then shows how much there was.
        first = max(entropy.max(initial=0), min(run.column("kl")[:1].sum(), math.log(2)))
        if not (len(entropy) and run.stuck and (last < _LEAST_ENTROPY * first or run.repeats_itself)):
            return None
        evidence = f"The entropy was {last:.2g} nats in the last quarter of the run, and {entropy.max():.2g} at most."
        settings = {"entropy": _rounded(max(0.1, 3 * run.config.entropy))}
        settings["noise_persistence"] = max(run.config.noise_persistence, 0.7)
        advice = "The policy settled before it was good, and tries nothing else. Pay it to stay uncertain, and to roam."
    if run.stuck:
        same = ", the same in nearly every episode" * run.repeats_itself
        evidence += f" The return has stalled at {run.stretches[-1].mean:.4g}{same}."
    return Finding("exploration_collapsed", "Exploration has collapsed.", evidence, advice, run.accepted(settings))


def critic_explains_nothing(run: Vitals) -> Finding | None:
    """The critic was never any good. One that was, and is no longer, has steady returns with nothing to explain."""
    config, explained = run.config, run.quarters("explained_variance")
    if not (run.stuck or run.creeps) or run.repeats_itself or np.isnan(explained[2:]).all():
        return None
    if (best := np.nanmax(explained)) >= (_LEAST_EXPLAINED if run.stuck else _NOTHING_EXPLAINED):
        return None
    settings: dict[str, Any] = {"gae_lambda": max(config.gae_lambda, 0.95), "normalize_values": True}
    if not 3e-4 <= (config.critic_learning_rate or config.learning_rate) <= 0.02:
        settings["critic_learning_rate"] = _DEFAULT.learning_rate
    return Finding(
        "critic_explains_nothing",
        "The critic explains little or nothing.",
        f"Its median explained variance was at most {best:.2f} in every quarter of the run, where 1 is perfect, and the"
        f" return has {'stalled at' if run.stuck else 'only crept to'} {run.stretches[-1].mean:.4g}.",
        "Advantages that lean on it are noise. Let it learn, and trust the rewards more. If observations hide part of"
        " the state, add --history 4 or --memory gru.",
        run.accepted(settings),
    )


def collapse_after_peak(run: Vitals) -> Finding | None:
    """The return clearly rose, and has lost most of what it gained."""
    if len(run.stretches) < 3:
        return None
    first, peak, last = run.start, max(run.stretches, key=lambda stretch: stretch.mean), run.stretches[-1]
    if not (peak.beats(first) and peak.beats(last) and peak.mean - last.mean > _COLLAPSE * (peak.mean - first.mean)):
        return None
    return Finding(
        "collapse_after_peak",
        "The return collapsed after a peak.",
        f"It rose from {first.mean:.4g} to {peak.mean:.4g} by step {peak.steps:,}, and has fallen to {last.mean:.4g}.",
        "Updates undid what had been learned. Take smaller steps."
        + " The run has kept its best policy, which is the one that loads." * (run.config.eval_every != 0),
        _smaller_steps(run, 0.3),
    )


def environment_bound(run: Vitals) -> Finding | None:
    """Slow steps take nearly all the time. It is serious only if the copies have been kept in one process."""
    config, steps = run.config, np.diff(run.column("steps"))
    collect, update = (run.column(name)[1:] for name in ("collect_seconds", "update_seconds"))  # the first compiles
    if min(len(steps), len(collect), len(update)) < 2:
        return None
    collecting, updating, count = (float(np.median(values)) for values in (collect, update, steps))
    if not (collecting > _COLLECTING * (collecting + updating) and collecting > _SLOW_STEP_SECONDS * count > 0):
        return None
    in_workers = config.num_envs > 1 and config.backend not in NATIVE_BACKENDS
    settings = run.accepted({"workers": "auto"}) if in_workers else {}
    advice = "Step the copies in as many processes as pay for themselves."
    if not settings:
        advice = (
            "Only a faster environment, more cores, or for a simulator that waits, more copies (--num-envs) will"
            " speed it up. `surefoot check` times a step."
        )
    return Finding(
        "environment_bound",
        "The run is bound by its environment.",
        f"Stepping it took {collecting / (collecting + updating):.0%} of an iteration, at"
        f" {count / collecting:,.4g} steps a second with workers={config.workers}.",
        advice,
        settings,
        serious=bool(settings) and config.workers in (0, 1),
    )


def needs_more_steps(run: Vitals) -> Finding | None:
    """The run has ended without reaching a goal, while its return was rising."""
    if not (run.rows and run.summary and (rise := run.rise or run.slow_rise)) or run.succeeded:
        return None
    (earlier, last), config, steps = rise, run.config, int(_rounded(3 * run.steps))
    if config.learning_rate_schedule == "constant":
        advice = (
            f"Train for longer. This goes on from where it ended: {command_line('resume', run.path, '--steps', steps)}"
        )
    else:
        advice = "Train a longer run. Resuming this one would not rewind the learning rate's schedule."
    return Finding(
        "needs_more_steps",
        "The run ended while it was still improving.",
        f"The return rose from {earlier.mean:.4g} at step {earlier.steps:,} to {last.mean:.4g} at step {last.steps:,}.",
        advice,
        {"steps": steps} | run.accepted({"schedule_steps": steps}),
        serious=False,
    )


def _smaller_steps(run: Vitals, factor: float) -> dict[str, Any]:
    """Settings that put back what has been loosened, or if nothing has, shorten a step by about `factor`."""
    config = run.config
    if config.algorithm == "trpo":
        return run.accepted({"max_kl": min(_rounded(config.max_kl * factor**2), _DEFAULT.max_kl)})
    usual = {name: getattr(_DEFAULT, name) for name in ("learning_rate", "clip", "epochs")}
    loosened = run.accepted({name: value for name, value in usual.items() if getattr(config, name) > 4 * value})
    return loosened or run.accepted({"learning_rate": _rounded(config.learning_rate * factor)})


def _larger_steps(run: Vitals, factor: float) -> dict[str, Any]:
    """Settings that lift the limits that hold a step back, or if there are none, lengthen it by about `factor`."""
    config = run.config
    limits = {"max_kl": 0.01, "target_kl": _USUAL_KL, "adaptive_kl": _USUAL_KL, "penalty_kl": 0.01, "clip": 0.2}
    settings = {name: usual for name, usual in limits.items() if (getattr(config, name) or usual) < usual / 4}
    if config.algorithm != "trpo" and (config.learning_rate < _DEFAULT.learning_rate / 10 or not settings):
        most = max(_DEFAULT.learning_rate, 3 * config.learning_rate)
        settings["learning_rate"] = _rounded(min(config.learning_rate * factor, most))
    return run.accepted(settings)


def _wider_noise(run: Vitals, log_std: float) -> dict[str, Any]:
    """Settings that start log σ at `log_std` or above."""
    log_std = max(run.config.log_std, log_std)
    return {"log_std": log_std, "log_std_max": max(run.config.log_std_max, log_std)}


def _rounded(value: float) -> float:
    return float(f"{value:.2g}")
