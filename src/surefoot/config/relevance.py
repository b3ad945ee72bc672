"""Which settings have an effect, given the others. One that the user typed and that has none is refused."""

import inspect
from collections.abc import Iterable
from typing import Any

from surefoot import references
from surefoot.config.settings import Config
from surefoot.errors import ConfigError

# The settings that each shipped function reads. A test holds these to the functions, which need JAX to import.
OBJECTIVE_READS = {
    "clipped": {"clip"},
    "dual_clipped": {"clip", "dual_clip"},
    "kl_penalty": {"kl_coefficient"},
    "importance_weighted": set(),
    "policy_gradient": set(),
}
ADVANTAGE_READS = {"gae": {"gamma", "gae_lambda"}, "reward_to_go": {"gamma"}, "episode_return": {"gamma"}}


def _reads(choice: Any, shipped: dict[str, set[str]], kind: str) -> set[str]:
    if isinstance(choice, str) and (choice in shipped or references.is_placeholder(choice)):
        return shipped.get(choice, set().union(*shipped.values()))
    parameters = inspect.signature(references.load_callable(choice, shipped, kind)).parameters
    takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    return set().union(*shipped.values()) if takes_all else set(parameters)


def can_replay(config: Config) -> bool:
    """Whether the critic can learn from earlier rollouts without moving the actor or relying on stale memory."""
    separate = config.update == "separate" or config.algorithm == "trpo"
    return config.critic and separate and not config.shared and config.memory == "none"


def has_schedule(config: Config) -> bool:
    """Whether some setting falls over `schedule_steps`."""
    return {config.learning_rate_schedule, config.clip_schedule, config.entropy_schedule} != {"constant"}


def ignored_settings(config: Config, continuous: bool) -> dict[str, str]:
    """Each setting that would have no effect, with the reason. `continuous`: some action is continuous."""
    objective = _reads(config.objective, OBJECTIVE_READS, "objective")
    advantage = _reads(config.advantage, ADVANTAGE_READS, "advantage")
    algorithm, trpo = f"algorithm={config.algorithm}", config.algorithm == "trpo"
    unread = f"the objective of {algorithm} does not read it" if config.algorithm != "ppo" else "the objective omits it"
    one_step = config.epochs == 1 and config.minibatch_size is None
    continuous_aids = continuous and (config.action_penalty or config.noise_floor)
    has_aids = config.reward_floor or config.noise_persistence or continuous_aids
    for_critic = "critic_learning_rate critic_epochs critic_max_grad_norm critic_replay critic_lambda"
    for_critic += " critic_warmup"
    of_critic = "value_loss value_clip value_weight normalize_values shared critic_head critic_activation update"
    descent = "optimizer learning_rate learning_rate_schedule epochs minibatch_size max_grad_norm adam_epsilon"
    descent += " weight_decay"
    rules = [
        (not trpo, "max_kl cg_iterations cg_damping", "only algorithm=trpo reads it"),
        (trpo, "objective target_kl adaptive_kl update", "algorithm=trpo moves the actor by its own rule"),
        (trpo and not config.critic, descent, "algorithm=trpo takes gradient steps only for a critic"),
        (trpo or "clip" not in objective, "clip clip_schedule", unread),
        (trpo or "dual_clip" not in objective, "dual_clip", f"{unread}; objective=dual_clipped reads it"),
        (trpo or "kl_coefficient" not in objective, "kl_coefficient penalty_kl", f"{unread}; see objective=kl_penalty"),
        ("gae_lambda" not in advantage, "gae_lambda critic_lambda", "only advantage=gae reads it"),
        (not trpo and one_step, "target_kl", f"{algorithm} takes one step an iteration here, with none to skip"),
        (not config.critic, f"{for_critic} {of_critic}", f"there is no critic ({algorithm}, critic=false)"),
        (config.update == "joint" and not trpo, "critic_epochs critic_max_grad_norm", "it needs update=separate"),
        (not can_replay(config), "critic_replay", "it needs a separate critic with no memory, and update=separate"),
        (not has_aids, "aid_steps", "there is no aid to fade"),
        (config.early_gamma is None, "early_gamma_steps", "it needs early_gamma"),
        (config.whole_episodes, "rollout_growth spread_starts", "whole_episodes sets where a rollout begins and ends"),
        (config.spread_starts and config.backend in ("ale", "jax"), "spread_starts", "this backend cuts no episode"),
        (config.value_loss != "clipped", "value_clip", "only value_loss=clipped reads it"),
        (not has_schedule(config), "schedule_end schedule_steps", "every schedule is constant"),
        (config.memory == "none", "memory_size sequence_length", "it needs memory=gru"),
        (config.encoder is not None, "trunk hidden", "your encoder replaces the trunk"),
        (not continuous, "distribution log_std log_std_min log_std_max action_penalty", "no action is continuous"),
        (not continuous, "noise_floor", "no action is continuous"),
        (config.ray is None, "ray_actors", "it needs ray, and a study takes jobs instead"),
        (config.eval_every == 0, "eval_episodes", "eval_every=0 turns evaluation off"),
    ]
    return {name: reason for applies, names, reason in reversed(rules) if applies for name in names.split()}


def refuse_ignored(config: Config, typed: Iterable[str], continuous: bool) -> None:
    """Raise if any of the `typed` settings would have no effect."""
    ignored = ignored_settings(config, continuous)
    if refused := [f"{name} would be ignored: {ignored[name]}. Leave it out." for name in typed if name in ignored]:
        raise ConfigError("\n".join(refused))


def effective_settings(config: Config, continuous: bool) -> dict[str, Any]:
    """All that it takes to repeat a run: the settings that have an effect, apart from where it is written."""
    ignored = ignored_settings(config, continuous)
    return {name: value for name, value in config if name not in ignored and name != "out"}
