"""The figures that teach the method. Every curve in them comes from the functions that training uses."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch

from surefoot.insight import corridor
from surefoot.insight.charts import BLACK, BLUE, GRAY, GREEN, RED, panels, pen
from surefoot.learning import objectives
from surefoot.learning.advantages import gae
from surefoot.policy.distributions import ActionHead

DUAL_CLIP, GAMMA, BATCH = 3.0, 0.99, 2048


def loop() -> Figure:
    """One real iteration on the corridor, as three panels joined in a circle."""
    played = corridor.one_round()
    with panels(1, 3, (10.5, 4.1)) as (figure, (collect, estimate, update)):
        for episode in range(3):
            cells = played.cells[played.valid[:, episode], episode]
            collect.plot(cells, linewidth=1.2, **pen(episode))
        collect.set(title="1. Collect  →", xlabel="step of the episode (3 of 12 shown)", ylabel="cell")
        collect.set_ylim(-0.3, corridor.CELLS - 0.7)

        for action, name, color in ((0, "left", RED), (1, "right", BLUE)):
            taken = played.valid & (played.actions == action)
            spread = np.random.default_rng(0).uniform(0.05, 0.3, taken.sum()) * (2 * action - 1)
            estimate.scatter(played.cells[taken] + spread, played.advantages[taken], 9, color, alpha=0.6, label=name)
        estimate.axhline(0, color=GRAY, linewidth=1)
        estimate.set(title="2. Estimate  →", xlabel="cell", ylabel="advantage of the step")
        estimate.legend(title="action", loc="lower right")

        update.plot(played.before, "o--", color=GRAY, label="before")
        update.plot(played.after, "o-", color=BLUE, label="after")
        update.set(title="3. Update", xlabel="cell", ylabel="probability of going right", ylim=(0, 1))
        update.legend()
        for axes in (estimate, update):
            axes.set(xticks=range(corridor.CELLS), xlim=(-0.6, corridor.CELLS - 0.4))

        figure.supxlabel("Discard the batch, and collect again with the new policy", backgroundcolor="white", size=11)
        back = FancyArrowPatch((0.95, 0.03), (0.06, 0.03), arrowstyle="-|>", mutation_scale=18, color=BLACK, zorder=0)
        figure.add_artist(back)
    return figure


def gae_weights(gae_lambda: float, length: int) -> tuple[np.ndarray, np.ndarray]:
    """What a unit of reward, and a unit of value, at each step of a rollout adds to the first step's advantage."""
    impulses, never = np.eye(length + 1), np.zeros((length + 1, 1), bool)
    nothing = np.zeros((length + 2, length + 1))
    of_rewards = gae(impulses, nothing, never, never, GAMMA, gae_lambda)[0]
    of_values = gae(nothing[1:], np.eye(length + 2, length + 1), never, never, GAMMA, gae_lambda)[0]
    return np.asarray(of_rewards), np.asarray(of_values)


def advantage_weights() -> Figure:
    with panels(1, 2, (10.5, 3.6)) as (figure, (rewards, values)):
        for position, gae_lambda in enumerate((0.0, 0.5, 0.8, 0.95, 1.0)):
            of_rewards, of_values = gae_weights(gae_lambda, 30)
            style = {"marker": "o", "markersize": 3, "label": f"λ = {gae_lambda:g}", **pen(position)}
            rewards.plot(of_rewards, **style)
            values.plot(range(1, 11), of_values[1:11], **style)
        rewards.set(title="Weight of each later reward", xlabel="steps after the action", ylabel="weight")
        values.set(title="Weight of each later guess of the critic", xlabel="steps after the action", ylabel="weight")
        values.set_xticks(range(1, 11))
        values.legend()
    return figure


def importance_weights(shifts: np.ndarray, samples: int) -> tuple[np.ndarray, np.ndarray]:
    """The KL to Gaussians whose means are `shifts` deviations from the old one's, and the ratios of its samples."""
    head = ActionHead(squashed=(False,), sizes=())
    actions = head.noise(np.random.default_rng(0), (samples,), 0.0)
    old, new = head.distribution(np.zeros(1), 0.0), head.distribution(shifts[:, None, None], 0.0)
    ratios = np.exp(head.log_prob(new, actions, None) - head.log_prob(old, actions, None))
    return np.asarray(head.kl(old, new))[:, 0], ratios


def weight_variance() -> Figure:
    kl, ratios = importance_weights(np.sqrt(2 * np.geomspace(0.002, 5, 35)), 100 * BATCH)
    low, median, high = np.percentile(ratios.reshape(len(kl), -1, BATCH).var(axis=-1), [5, 50, 95], axis=-1)
    with panels(1, 2, (10.5, 3.6)) as (figure, (spread, growth)):
        edges = np.linspace(0, 4, 81)
        for position, wanted in enumerate((0.01, 0.1, 1.0)):
            nearest = abs(np.log(kl / wanted)).argmin()
            shares = np.histogram(ratios[nearest], edges)[0] / ratios.shape[-1]
            spread.stairs(shares, edges, linewidth=1.8, label=f"KL {kl[nearest]:.1g}", **pen(position))
        spread.set(title="The weights spread out", xlabel="importance weight r", ylabel="share of samples")
        spread.legend()

        growth.plot(kl, np.expm1(2 * kl), color=BLACK, label="exact: exp(2 KL) − 1")
        growth.plot(kl, median, "o", markersize=3, color=BLUE, label=f"as a batch of {BATCH:,} measures it")
        growth.fill_between(kl, low, high, color=BLUE, alpha=0.2, linewidth=0, label="90% of batches")
        growth.set(title="Their variance explodes", xlabel="KL between the two policies", ylabel="variance of r")
        growth.set(xscale="log", yscale="log")
        for axis in (growth.xaxis, growth.yaxis):
            axis.set_major_formatter("{x:g}")
        growth.legend(loc="upper left")
    return figure


def cliff() -> Figure:
    distances = np.linspace(-0.5, 4, 181)
    line = corridor.along_a_line(distances)
    with panels(1, 1, (8.5, 4.2)) as (figure, (axes,)):
        axes.plot(distances, line.surrogate, "--", color=RED, label="what the surrogate r × A predicts")
        axes.plot(distances, line.true, color=BLACK, label="true expected return")
        axes.plot(distances, line.clipped, color=BLUE, label=f"the clipped objective, ε = {corridor.CLIP:g}")
        axes.plot(0, np.interp(0, distances, line.true), "o", color=BLACK, label="the old policy")
        axes.set(title="The policy cliff", ylabel="return")
        axes.set_xlabel("distance from the old policy: added to the logit of going right, in every cell")
        axes.legend()
    return figure


def clipping() -> Figure:
    ratio, clip = np.linspace(0, 4, 401), corridor.CLIP
    with panels(1, 2, (10.5, 3.8)) as (figure, both):
        for axes, advantage, title in zip(both, (1.0, -1.0), ("A good action", "A bad action"), strict=True):
            axes.axvspan(1 - clip, 1 + clip, color=GRAY, alpha=0.15, linewidth=0, label="1 ± ε")
            axes.plot(ratio, objectives.importance_weighted(ratio, advantage), "--", color=RED, label="r × A")
            axes.plot(ratio, objectives.clipped(ratio, advantage, clip), color=BLUE, linewidth=3, label="clipped")
            dual = objectives.dual_clipped(ratio, advantage, clip, DUAL_CLIP)
            if advantage < 0:
                axes.plot(ratio, dual, color=GREEN, linestyle=":", linewidth=3, label="dual-clipped")
            axes.plot(1, advantage, "o", color=BLACK, label="start")
            axes.set(title=f"{title}: A = {advantage:+g}".replace("-", "−"), xlabel="probability ratio r")
            axes.set_ylabel("objective")
            axes.legend(loc="lower right" if advantage > 0 else "lower left", ncols=2 if advantage > 0 else 1)
    return figure
