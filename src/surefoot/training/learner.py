"""One iteration's learning: estimate advantages, update the actor and the critic, and move the statistics on."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from surefoot import references
from surefoot.config.relevance import can_replay
from surefoot.config.settings import Config
from surefoot.errors import DivergedError
from surefoot.learning import objectives, optimizers
from surefoot.learning.advantages import ADVANTAGES
from surefoot.learning.aids import aid_strength, floor_rewards, least_log_std
from surefoot.learning.descent import Descent, Numbers, descend, minibatches
from surefoot.learning.samples import Estimator, Rollout, Samples, estimate, with_replay
from surefoot.learning.schedules import adapt_rate, schedule
from surefoot.learning.trust_region import trust_region_step
from surefoot.policy import pixels
from surefoot.policy.layers import Weights
from surefoot.policy.network import LOG_STD, Network
from surefoot.policy.player import Normalizer, Policy
from surefoot.policy.statistics import Moments
from surefoot.seeds import Stream, generator
from surefoot.training.replay import Replay
from surefoot.training.state import Metrics, State

_PLAIN_NUMBERS = (
    "gamma", "gae_lambda", "dual_clip", "value_clip", "value_weight", "adam_epsilon", "log_std_min", "log_std_max",
    "max_kl", "cg_iterations", "cg_damping",
)  # fmt: skip


class Learner:
    """Turns a state and a rollout into the next state."""

    def __init__(self, config: Config, network: Network) -> None:
        self.config, self.network = config, network
        advantage = references.load_callable(config.advantage, ADVANTAGES, "advantage")
        length = config.sequence_length if network.memory_size else 1
        self.estimator = Estimator(network, advantage, config.standardize, length)
        self._replay = Replay(config.critic_replay) if config.critic_replay and can_replay(config) else None
        self._trust_region = config.algorithm == "trpo"
        name = "importance_weighted" if self._trust_region else config.objective
        objective = references.load_callable(name, objectives.OBJECTIVES, "objective")
        joint = config.update == "joint" and not self._trust_region
        self.plans = {
            roles[0]: Descent(
                network,
                roles,
                objective,
                config.value_loss,
                config.optimizer,
                standardize=config.standardize == "minibatch",
                stops_early=config.target_kl is not None and "actor" in roles,
            )
            for roles in ([network.roles] if joint else [(role,) for role in network.roles])
        }

    def initial_state(self) -> State:
        config, network = self.config, self.network
        weights = network.initialize(generator(config.seed, Stream.WEIGHTS), config.log_std)
        numbers = next((shape for name, shape, _ in network.arrays if name == "numbers"), None)
        policy = Policy(
            weights,
            Moments.empty(numbers) if config.normalize_observations and numbers else None,
            Moments.empty(dtype=np.float32) if config.normalize_values and network.critic else None,
        )
        states = {
            role: optimizers.initial_state(config.optimizer, _owned(plan, weights)) for role, plan in self.plans.items()
        }
        return State(policy, weights, states, Moments.empty(), 0, 0, 0.0, config.kl_coefficient, 1.0)

    def learn(self, state: State, rollout: Rollout, steps: int) -> tuple[State, Metrics]:
        """Learn from `rollout`, which took `steps` steps of the environments.

        One that holds only resets or broken episodes teaches nothing and has no metrics, but counts toward the budget.
        """
        config = self.config
        counts_iterations = config.iterations is not None and config.steps is None
        advance = config.num_envs * config.rollout_steps if counts_iterations else steps
        learned, metrics = self._learn(state, rollout) if rollout.valid.any() else (state, {})
        progress = state.progress + advance / config.schedule_steps
        return learned._replace(iterations=state.iterations + 1, steps=state.steps + steps, progress=progress), metrics

    def _learn(self, state: State, rollout: Rollout) -> tuple[State, Metrics]:
        config, numbers = self.config, self._numbers(state)
        observations = _with_observations(state.policy.observations, rollout)
        new_rewards = Moments.of(rollout.reward, rollout.valid)
        if config.reward_clip:
            rollout = rollout._replace(reward=np.clip(rollout.reward, -config.reward_clip, config.reward_clip))
        rewards = state.rewards.merge(Moments.of(rollout.reward, rollout.valid) if config.reward_clip else new_rewards)
        # Before the first rollout there are no statistics to hold fixed.
        acted_by = state.policy.observations
        normalize = Normalizer(acted_by if acted_by is not None and acted_by.samples else observations)
        if pixels.are_unseen(state.weights):
            state = state._replace(weights=pixels.observe(state.weights, rollout.observation, rollout.valid))
        if config.reward_floor:
            deviations = config.reward_floor / aid_strength(state.steps, config.aid_steps)
            rollout = rollout._replace(reward=floor_rewards(rollout.reward, rewards, deviations))
        rollout = rollout._replace(reward=rollout.reward.astype(np.float32))
        fresh = rollout._replace(observation=normalize(rollout.observation))
        samples, values, metrics = estimate(self.estimator, state.weights, state.policy.values, fresh, numbers)

        def samples_for(role: str, rng: np.random.Generator) -> Samples:
            if role == "actor" or self._replay is None:
                return samples
            earlier = self._replay.exchange(rollout, rng)
            earlier = earlier._replace(observation=normalize(earlier.observation))
            return with_replay(self.estimator, state.weights, values, samples, earlier, numbers)

        weights, states, terms = self._update(state, samples_for, numbers)
        weights, values, metrics = jax.tree.map(np.asarray, (weights, values, metrics | terms))
        if state.steps >= config.critic_warmup:
            weights = pixels.observe(weights, rollout.observation, rollout.valid)
        _require_finite(weights, {"observations": observations, "rewards": rewards, "values": values}, state)
        metrics = self._complete({name: value.item() for name, value in metrics.items()}, weights, numbers)
        metrics |= {"reward": float(new_rewards.mean), "reward_std": float(new_rewards.deviation)}
        kl = metrics["kl"]
        return state._replace(
            policy=Policy(self._average(state, weights), observations, values),
            weights=weights,
            optimizers=states,
            rewards=rewards,
            kl_coefficient=objectives.adapt_kl_coefficient(state.kl_coefficient, kl, config.penalty_kl),
            rate_factor=adapt_rate(state.rate_factor, kl, config.adaptive_kl) if config.adaptive_kl else 1.0,
        ), metrics

    def _update(
        self, state: State, samples_for: Callable[[str, np.random.Generator], Samples], numbers: Numbers
    ) -> tuple[Weights, dict[str, Any], Metrics]:
        """Run each plan. An actor and a critic that share nothing run at the same time, on two cores."""
        config, weights, states, metrics = self.config, dict(state.weights), dict(state.optimizers), {}
        rngs = dict(
            zip(self.plans, generator(config.seed, Stream.MINIBATCHES, state.iterations).spawn(2), strict=False)
        )

        def run(role: str) -> None:
            plan, is_critic = self.plans[role], role == "critic"
            samples = samples_for(role, rngs[role])
            if self._trust_region and not is_critic:
                moved, terms = trust_region_step(plan, _owned(plan, weights), samples, numbers)
            else:
                epochs = (is_critic and config.critic_epochs) or config.epochs
                norm = (is_critic and config.critic_max_grad_norm) or config.max_grad_norm or math.inf
                valid: Any = np.asarray(samples.valid).any(axis=0)
                size = max((config.minibatch_size or math.inf) / self.estimator.sequence_length, 1)
                order, count = (
                    (None, epochs) if size >= len(valid) else minibatches(rngs[role], valid, int(size), epochs)
                )
                own = numbers | {"max_grad_norm": np.float32(norm)}
                moved, states[role], terms = descend(
                    plan, _owned(plan, weights), states[role], samples, order, np.int32(count), own
                )
            weights.update(jax.block_until_ready(moved))
            metrics.update(terms)

        if len(self.plans) == 2 and not self.network.shared and config.jit:
            with ThreadPoolExecutor(1) as thread:
                critic = thread.submit(run, "critic")
                run("actor")
                critic.result()
        else:
            for role in self.plans:
                run(role)
        return weights, states, metrics

    def _numbers(self, state: State) -> Numbers:
        config = self.config
        rate, clip, entropy = (
            schedule(kind, state.progress, config.schedule_end)
            for kind in (config.learning_rate_schedule, config.clip_schedule, config.entropy_schedule)
        )
        numbers = {name: getattr(config, name) for name in _PLAIN_NUMBERS} | {
            "learning_rate": config.learning_rate * rate * state.rate_factor,
            "critic_learning_rate": (config.critic_learning_rate or config.learning_rate) * rate,
            "clip": config.clip * clip,
            "entropy": config.entropy * entropy,
            "action_penalty": config.action_penalty * aid_strength(state.steps, config.aid_steps),
            "kl_coefficient": state.kl_coefficient,
            "target_kl": config.target_kl or math.inf,
        }
        if config.early_gamma is not None:
            numbers["gamma"] += (config.early_gamma - config.gamma) * aid_strength(2 * state.steps, config.aid_steps)
        if config.noise_floor and state.steps >= config.critic_warmup:
            floor = least_log_std(config.noise_floor, state.steps, config.aid_steps)
            numbers["log_std_min"] = max(config.log_std_min, floor)
        if state.steps < config.critic_warmup:
            numbers["learning_rate"] = numbers["max_kl"] = 0
        if config.critic_lambda is not None:
            numbers["critic_lambda"] = config.critic_lambda
        return {name: np.float32(value) for name, value in numbers.items()}

    def _average(self, state: State, weights: Weights) -> Weights:
        """A moving average of the actor's own weights. The start of a run has no weight in it."""
        keep = self.config.average_weights
        share = np.float32((1 - keep) / (1 - keep ** (state.iterations + 1)))
        old = state.policy.weights
        return {
            name: new if name.startswith("critic.") or not keep else old[name] + share * (new - old[name])
            for name, new in weights.items()
        }

    def _complete(self, metrics: Metrics, weights: Weights, numbers: Numbers) -> Metrics:
        """The metrics with those that follow from them, and the rates that were in force."""
        critic_part = numbers["value_weight"] * metrics.get("critic_loss", 0)
        metrics["loss"] = float(metrics["actor_loss"] - numbers["entropy"] * metrics["entropy"] + critic_part)
        metrics["learning_rate"] = float(numbers["learning_rate"])
        if LOG_STD in weights:
            metrics["log_std"] = float(weights[LOG_STD].mean())
        if "kl_coefficient" in references.parameter_names(self.plans["actor"].objective):
            metrics["kl_coefficient"] = float(numbers["kl_coefficient"])
        return metrics


def _owned(plan: Descent, weights: Weights) -> Weights:
    owners = tuple(f"{owner}." for owner in (*plan.roles, "shared"))
    return {name: weight for name, weight in list(weights.items()) if name.startswith(owners)}


def _with_observations(moments: Moments | None, rollout: Rollout) -> Moments | None:
    if moments is None:
        return None
    numbers = rollout.observation["numbers"][:-1][rollout.valid]
    return moments.merge(
        Moments(np.float64(len(numbers)), numbers.mean(axis=0, dtype=float), numbers.var(axis=0, dtype=float))
    )


def _require_finite(weights: Weights, statistics: dict[str, Moments | None], state: State) -> None:
    for name, weight in weights.items():
        if not np.isfinite(weight).all():
            raise DivergedError(
                f"The update after step {state.steps:,} made {name} NaN or infinite. Lower learning_rate, keep the"
                " normalize settings on, and check any function of your own with jit=false."
            )
    for name, moments in statistics.items():
        if moments is not None and not np.isfinite([moments.mean, moments.variance]).all():
            raise DivergedError(
                f"The rollout after step {state.steps:,} made the statistics of the {name} NaN or infinite. Scale down"
                " the environment's largest rewards or observations."
            )
