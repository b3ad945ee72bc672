"""Learning from one iteration to the next: the numbers in force for each, and the state that follows it."""

import math
from typing import Any

import jax
import numpy as np

from surefoot import references
from surefoot.config.relevance import can_replay
from surefoot.config.settings import Config
from surefoot.errors import DivergedError
from surefoot.learning import objectives, optimizers
from surefoot.learning.advantages import ADVANTAGES
from surefoot.learning.aids import aid_strength, least_log_std
from surefoot.learning.descent import Descent, Numbers, minibatches
from surefoot.learning.samples import Estimator, Rollout
from surefoot.learning.schedules import adapt_rate, schedule
from surefoot.policy.layers import Weights
from surefoot.policy.network import LOG_STD, Network
from surefoot.policy.player import Policy
from surefoot.policy.statistics import Moments
from surefoot.seeds import Stream, generator
from surefoot.training.improvement import Dials, Learned, Method, Update, Updated, improve, owned, prepare, take_update
from surefoot.training.placement import Placement
from surefoot.training.replay import Replay
from surefoot.training.state import Metrics, State

_PLAIN_NUMBERS = (
    "gamma", "gae_lambda", "dual_clip", "value_clip", "value_weight", "adam_epsilon", "log_std_min", "log_std_max",
    "max_kl", "cg_iterations", "cg_damping", "weight_decay",
)  # fmt: skip


class Learner:
    """Turns a state and a rollout into the next state."""

    def __init__(self, config: Config, network: Network, placement: Placement | None = None) -> None:
        self.config, self.network = config, network
        advantage = references.load_callable(config.advantage, ADVANTAGES, "advantage")
        length = config.sequence_length if network.memory_size else 1
        self.estimator = Estimator(network, advantage, config.standardize, length)
        self._replay = Replay(config.critic_replay)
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
        updates = tuple(
            Update(
                plan,
                epochs=(role == "critic" and config.critic_epochs) or config.epochs,
                sequences=max((config.minibatch_size or math.inf) / length, 1),
                replays=role == "critic" and config.critic_replay > 0 and can_replay(config),
                trust_region=role == "actor" and self._trust_region,
            )
            for role, plan in self.plans.items()
        )
        self.method = Method(self.estimator, updates, placement or Placement(), config.jit)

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
            role: optimizers.initial_state(config.optimizer, owned(plan, weights)) for role, plan in self.plans.items()
        }
        return State(policy, weights, states, Moments.empty(), 0, 0, 0.0, config.kl_coefficient, 1.0)

    def learn(self, state: State, rollout: Rollout, steps: int) -> tuple[State, Metrics]:
        """Learn from `rollout`, which took `steps` steps of the environments."""
        method, before, dials = self.method, Learned.of(state), self.dials(state)
        if not rollout.valid.any():
            return self.conclude(state, None, steps, dials)
        rngs = {}
        if any(update.replays or update.sequences < math.inf for update in method.updates):  # seeding takes a while
            streams = generator(self.config.seed, Stream.MINIBATCHES, state.iterations).spawn(2)
            rngs = dict(zip(("actor", "critic"), streams, strict=True))

        def take(update: Update, weights: Weights, optimizer: optimizers.OptimizerState) -> Updated:
            def deal(valid: Any, size: int, epochs: int) -> tuple[Any, Any]:
                valid = np.asarray(valid).any(axis=0)
                order, count = minibatches(rngs[update.role], valid, size, epochs)
                return order, np.int32(count)

            return take_update(method, update, weights, optimizer, prepared.lesson, dials, deal)

        with method.placement.as_default():
            prepared = prepare(method, before, rollout, dials, lambda new: self._replay.exchange(new, rngs["critic"]))
            return self.conclude(state, improve(method, before, prepared, take), steps, dials)

    def dials(self, state: State) -> Dials:
        """The numbers for the iteration after `state`."""
        config = self.config
        norms = {
            role: np.float32((role == "critic" and config.critic_max_grad_norm) or config.max_grad_norm or math.inf)
            for role in self.plans
        }
        deviations = config.reward_floor and config.reward_floor / aid_strength(state.steps, config.aid_steps)
        return Dials(self._numbers(state), norms, config.reward_clip, deviations, state.steps >= config.critic_warmup)

    def conclude(
        self, state: State, result: tuple[Learned, Metrics] | None, steps: int, dials: Dials
    ) -> tuple[State, Metrics]:
        """The next state, from what `improve` made of a rollout of `steps` steps.

        One that holds only resets or broken episodes has no result and no metrics, but counts toward the budget.
        """
        config = self.config
        counts_iterations = config.iterations is not None and config.steps is None
        advance = config.steps_per_iteration if counts_iterations else steps
        learned, metrics = (state, {}) if result is None else self._adopt(state, *result, dials.numbers)
        progress = state.progress + advance / config.schedule_steps
        return learned._replace(iterations=state.iterations + 1, steps=state.steps + steps, progress=progress), metrics

    def _adopt(self, state: State, learned: Learned, metrics: Metrics, numbers: Numbers) -> tuple[State, Metrics]:
        config, states = self.config, learned.optimizers  # which stay on their device
        learned, metrics = jax.tree.map(np.asarray, (learned._replace(optimizers={}), metrics))
        weights, _, observations, values, rewards = learned
        _require_finite(weights, {"observations": observations, "rewards": rewards, "values": values}, state)
        metrics = self._complete({name: value.item() for name, value in metrics.items()}, weights, numbers)
        kl, share = metrics["kl"], schedule(config.learning_rate_schedule, state.progress, config.schedule_end)
        if "kl_coefficient" in metrics and state.steps >= config.critic_warmup:  # the penalty has had a say in the KL
            weight = objectives.adapt_kl_coefficient(state.kl_coefficient, kl, config.penalty_kl)
            state = state._replace(kl_coefficient=weight)
        return state._replace(
            policy=Policy(self._average(state, weights), observations, values),
            weights=weights,
            optimizers=states,
            rewards=rewards,
            rate_factor=adapt_rate(state.rate_factor, kl, share * config.adaptive_kl) if config.adaptive_kl else 1.0,
        ), metrics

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
            early = aid_strength(state.steps, config.early_gamma_steps)
            numbers["gamma"] += (config.early_gamma - config.gamma) * early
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
