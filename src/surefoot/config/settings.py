"""`Config`, the only definition of a setting. YAML keys, keywords and flags all come from it."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator

from surefoot.config.convolutions import canonical
from surefoot.config.other_names import OTHER_NAMES
from surefoot.envs.jax_sources import Ready, is_jax_env
from surefoot.errors import ConfigError, did_you_mean

BUDGETS = ("steps", "iterations", "minutes")
NATIVE_BACKENDS = ("envpool", "ale", "jax")  # they only train: evaluation has copies of its own


def _number(value: Any) -> Any:
    """Let text such as `1e6` be a whole number, and keep `true` from being 1."""
    if isinstance(value, bool):
        raise ValueError("it must be a number")
    return float(value) if isinstance(value, str) and "e" in value.lower() and value[:1].isdigit() else value


def _widths(value: Any) -> Any:
    if isinstance(value, str):
        return value.strip("[]() ").replace(",", " ").split()
    return [value] if isinstance(value, int) else value


def _ray(value: Any) -> Any:
    address = re.fullmatch(r"(?:[\w.-]+|\[[\da-fA-F:]+\]):(\d{1,5})", str(value))
    if value not in (None, "local", "auto") and not (address and int(address[1]) < 2**16):
        raise ValueError("it must be local, auto, or the head node's host:port, as in 10.0.0.1:6379")
    return value


Count = Annotated[int, Field(ge=0), BeforeValidator(_number)]
Size = Annotated[int, Field(ge=1), BeforeValidator(_number)]
Real = Annotated[float, BeforeValidator(_number)]
Positive = Annotated[float, Field(gt=0), BeforeValidator(_number)]
Weight = Annotated[float, Field(ge=0), BeforeValidator(_number)]
Fraction = Annotated[float, Field(ge=0, le=1), BeforeValidator(_number)]
Widths = Annotated[
    tuple[Annotated[int, Field(ge=1, le=8192), BeforeValidator(_number)], ...],
    Field(max_length=32),
    BeforeValidator(_widths),
]
Activation = Literal["tanh", "relu", "prelu", "leaky_relu", "elu", "gelu", "silu"]
Schedule = Literal["constant", "linear", "cosine"]


def _setting(group: str, default: Any, description: str, **limits: Any) -> Any:
    return Field(default, description=description, json_schema_extra={"group": group}, **limits)


class Config(BaseModel):
    """Every setting of a run.

    A setting that is left out takes the default below, unless a rule in `config.defaults` chooses one from the
    algorithm and the environment's spaces. A run's `config.yaml` holds the values that it used.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    env: Any = _setting("run", None, "A registered id, module:Id, module:factory or file.py:factory.")
    env_kwargs: dict[str, Any] = _setting("run", {}, "Keyword arguments for the environment, as {name: value}.")
    wrappers: tuple[Any, ...] = _setting(
        "run", (), "Wrappers, innermost first: a built-in name or module:Class, or {name: {keywords}}."
    )
    algorithm: Literal["ppo", "a2c", "reinforce", "trpo"] = _setting("run", "ppo", "The learning algorithm.")
    steps: Size | None = _setting("run", None, "Budget, in env.step calls of training.")
    iterations: Size | None = _setting("run", None, "Budget, in rollouts.")
    minutes: Positive | None = _setting("run", None, "Budget, in minutes.")
    target: Real | None = _setting(
        "run", None, "Stop once evaluation confirms this score. With no budget given, the environment's own threshold."
    )
    seed: Count = _setting("run", 0, "The seed of every random choice.")
    out: Path | None = _setting("run", None, "The run folder. By default, a new one under runs/.")
    start_from: Path | None = _setting("run", None, "Start from this run's best weights, to fine-tune them.")
    critic_warmup: Count = _setting("run", 0, "Steps in which only the critic learns, before the policy may move.")
    tensorboard: bool = _setting("run", False, "Also write TensorBoard events into the run folder.")
    checkpoint_seconds: Weight = _setting("run", 30, "Seconds between checkpoints.")
    jit: bool = _setting("run", True, "Compile. Turn it off to use print and the debugger in your own functions.")
    device: Literal["auto", "cpu", "gpu"] = _setting("run", "auto", "Where to learn; auto takes a GPU if it is faster.")
    num_devices: Size | Literal["auto"] = _setting(
        "run", "auto", "Local devices that share the work; auto is one, or every GPU if that is faster."
    )

    num_envs: Size = _setting("stepping", 32, "Copies of the environment. If you set it, evaluation borrows them.")
    backend: Literal["auto", "gymnasium", "envpool", "ale", "jax"] = _setting(
        "stepping", "auto", "What steps the training copies."
    )
    workers: Count | Literal["auto"] = _setting("stepping", "auto", "Processes that step copies; 0 is in-process.")
    step_timeout: Positive | None = _setting("stepping", None, "Seconds that one step or reset of a copy may take.")
    restarts: Count = _setting("stepping", 0, "How many times a failed worker may be replaced.")

    ray: Annotated[str | None, BeforeValidator(_ray)] = _setting(
        "cluster", None, "Use Ray: local starts one here, host:port joins a cluster, and auto finds this node's."
    )
    ray_actors: Size | Literal["auto"] = _setting(
        "cluster", "auto", "Ray actors that share the copies; auto is one for each CPU of the cluster."
    )

    eval_every: Count | Literal["auto"] = _setting("evaluation", "auto", "Steps between evaluations; 0 is never.")
    eval_episodes: Size = _setting("evaluation", 8, "Episodes in an evaluation. Confirming the target takes more.")
    eval_env: Any = _setting("evaluation", None, "Evaluate and score here, with no env_kwargs or wrappers applied.")
    eval_num_envs: Count = _setting("evaluation", 16, "Copies made for evaluation; 0 borrows the training copies.")
    eval_max_steps: Size = _setting("evaluation", 10_000, "Evaluation cuts an episode that lasts this long.")
    score_episodes: Count | Literal["auto"] = _setting(
        "evaluation", "auto", "Fresh episodes behind the final score; auto is 10 to 100, by their cost."
    )

    rollout_steps: Size = _setting("advantages", 32, "Steps of each copy in a rollout.")
    rollout_growth: Count = _setting(
        "advantages", 0, "Rollouts start a quarter as long, and grow to rollout_steps over this many steps."
    )
    spread_starts: bool = _setting(
        "advantages", False, "Cut the copies' first episodes at different points, so that they fall out of step."
    )
    whole_episodes: bool = _setting("advantages", False, "A rollout is one episode a copy, cut at rollout_steps.")
    advantage: Any = _setting("advantages", "gae", "gae, reward_to_go, episode_return, or your own function.")
    gamma: Fraction = _setting("advantages", 0.99, "Discount per step.")
    early_gamma: Fraction | None = _setting("advantages", None, "The discount at first.")
    early_gamma_steps: Size = _setting("advantages", 125_000, "After this many steps, early_gamma gives way to gamma.")
    gae_lambda: Fraction = _setting("advantages", 0.8, "GAE's λ: 0 trusts the critic, 1 trusts the rewards.")
    standardize: Literal["batch", "minibatch", "timestep", "none"] = _setting(
        "advantages", "batch", "Over what advantages get mean 0 and deviation 1."
    )
    reward_floor: Positive | None = _setting(
        "advantages", None, "For learning only, raise rewards to this many deviations below their running mean."
    )
    reward_clip: Positive | None = _setting("advantages", None, "For learning only, clip rewards to ± this.")
    episodic_life: bool = _setting("advantages", False, "For learning only, a fall in info['lives'] ends an episode.")
    noise_persistence: Fraction = _setting(
        "advantages", 0.0, "How much of its exploration noise a copy keeps from one step to the next.", lt=1
    )
    noise_floor: Positive | None = _setting("advantages", None, "The least σ of continuous actions, for a while.")
    aid_steps: Size | None = _setting(
        "advantages", 250_000, "The floors, noise_persistence and action_penalty fade after this many steps."
    )
    critic_replay: Count = _setting(
        "advantages", 0, "Half of the critic's samples come from this many earlier rollouts, valued afresh.", le=64
    )
    critic_lambda: Fraction | None = _setting("advantages", None, "The gae_lambda of the critic's targets.")
    normalize_observations: bool = _setting("advantages", True, "Standardize pixels, and numbers within ±10.")
    normalize_values: bool = _setting("advantages", True, "The critic learns standardized targets.")

    objective: Any = _setting(
        "objective", "clipped", "clipped, dual_clipped, kl_penalty, importance_weighted, policy_gradient, or your own."
    )
    clip: Positive = _setting("objective", 0.2, "How far the probability ratio may leave 1 and still gain.")
    dual_clip: Real = _setting("objective", 3.0, "A negative advantage counts at most this many times.", gt=1)
    kl_coefficient: Positive = _setting("objective", 1.0, "The first weight of the KL penalty.")
    penalty_kl: Positive = _setting("objective", 0.01, "The KL per iteration that the penalty's weight adapts to.")
    entropy: Weight = _setting("objective", 0.01, "Weight of the entropy bonus.")
    action_penalty: Weight = _setting("objective", 0.0, "Weight of the squared means of continuous actions.")
    value_loss: Literal["squared", "huber", "clipped"] = _setting("objective", "squared", "The critic's loss.")
    value_clip: Positive = _setting("objective", 0.2, "The range of the clipped value loss.")
    value_weight: Positive = _setting("objective", 0.5, "Weight of the critic's loss.")
    max_kl: Positive = _setting("objective", 0.01, "TRPO's bound on the mean KL of a step.")
    cg_iterations: Size = _setting("objective", 10, "TRPO's conjugate-gradient iterations.")
    cg_damping: Weight = _setting("objective", 0.1, "Added to the diagonal of TRPO's Fisher matrix.")

    optimizer: Literal["muon", "adam", "amsgrad"] = _setting(
        "optimizer", "muon", "Muon takes the hidden matrices and leaves the rest to Adam."
    )
    learning_rate: Positive = _setting("optimizer", 2e-3, "Step size.")
    epochs: Size = _setting("optimizer", 4, "Passes over each rollout.", le=10_000)
    minibatch_size: Size | None = _setting("optimizer", 512, "Samples in a gradient step; none is the whole rollout.")
    max_grad_norm: Positive | None = _setting("optimizer", 0.5, "Gradients are clipped to this norm.")
    weight_decay: Weight = _setting("optimizer", 0.0, "Each step shrinks the matrices by this times the rate.")
    adam_epsilon: Positive = _setting("optimizer", 1e-8, "Added to Adam's denominator.")
    update: Literal["separate", "joint"] = _setting(
        "optimizer", "separate", "Actor and critic each descend their own loss, or both descend the sum."
    )
    critic_learning_rate: Positive | None = _setting("optimizer", None, "The critic's own learning_rate.")
    critic_epochs: Size | None = _setting("optimizer", None, "The critic's own epochs.", le=10_000)
    critic_max_grad_norm: Positive | None = _setting("optimizer", None, "The critic's own max_grad_norm.")
    target_kl: Positive | None = _setting("optimizer", None, "The actor's epochs stop once the KL passes this.")
    adaptive_kl: Positive | None = _setting(
        "optimizer",
        None,
        "The actor's rate falls above this KL, and recovers below. It follows the rate's schedule.",
    )
    average_weights: Fraction = _setting(
        "optimizer", 0.6, "The agent is a moving average of the actor, which keeps this share each iteration.", lt=1
    )
    learning_rate_schedule: Schedule = _setting("optimizer", "constant", "How both learning rates fall.")
    clip_schedule: Schedule = _setting("optimizer", "constant", "How clip falls.")
    entropy_schedule: Schedule = _setting("optimizer", "constant", "How the entropy bonus falls.")
    schedule_end: Fraction = _setting("optimizer", 0.0, "The share of its first value at which a schedule ends.")
    schedule_steps: Size = _setting("optimizer", 1_000_000, "The horizon of the schedules. By default, the budget.")

    critic: bool = _setting("network", True, "Learn a value function.")
    shared: bool = _setting("network", False, "Actor and critic share one trunk.")
    trunk: Literal["mlp", "cascade"] = _setting("network", "mlp", "Plain layers, or the split cascade.")
    encoder: Any = _setting("network", None, "Your own Equinox trunk: a callable that takes (shape, key).")
    convolutions: Annotated[str, BeforeValidator(canonical)] = _setting(
        "network", "fast", "For images: fast, nature, or channels:kernel:stride for each layer, as in 16:8:4,32:4:2."
    )
    first_convolution_bias: bool = _setting("network", True, "The first convolution has a bias.")
    hidden: Widths = _setting("network", (64, 64), "Widths of the trunk's layers.")
    actor_head: Widths = _setting("network", (), "Widths of the actor's layers after the trunk.")
    critic_head: Widths = _setting("network", (), "Widths of the critic's layers after the trunk.")
    activation: Activation = _setting("network", "tanh", "The nonlinearity of hidden layers.")
    critic_activation: Activation | None = _setting("network", None, "The activation of the critic's own layers.")
    layer_norm: Literal["rms", "layer", "none"] = _setting("network", "rms", "Normalization before each activation.")
    initialization: Literal["orthogonal", "uniform"] = _setting(
        "network", "orthogonal", "Orthogonal (√2; 0.01 and 1 for the outputs), or uniform within 1/√inputs."
    )
    distribution: Literal["gaussian", "squashed"] = _setting(
        "network", "gaussian", "Continuous actions are clipped to their bounds, or squashed by tanh."
    )
    log_std: Real = _setting("network", -0.5, "The first log σ of continuous actions, whose range counts as ±1.")
    log_std_min: Real = _setting("network", -5.0, "The least log σ.")
    log_std_max: Real = _setting("network", 2.0, "The greatest log σ.")
    action_repeat: Size = _setting(
        "network", 1, "Hold each action for this many steps. Rollouts, gamma and history then count decisions.", le=1000
    )
    history: Size = _setting("network", 1, "The policy sees this many of the latest observations.")
    memory: Literal["none", "gru"] = _setting("network", "none", "A recurrent core after the trunk.")
    memory_size: Size = _setting("network", 64, "Width of the recurrent core.", le=8192)
    sequence_length: Size = _setting("network", 16, "Steps that gradients flow back through the memory.")
    precision: Literal["float32", "bfloat16", "auto"] = _setting(
        "network", "float32", "Of matrix products; weights stay float32. auto is bfloat16 on a GPU."
    )

    def __init__(self, /, **settings: Any) -> None:
        try:
            super().__init__(**settings)
        except ValidationError as error:
            raise ConfigError(_explain(error, settings)) from None

    @field_validator("env", "eval_env", "advantage", "objective", "encoder")
    @classmethod
    def _name_or_code(cls, value: Any, info: Any) -> Any:
        if value is None and cls.model_fields[info.field_name].default is None:
            return None
        if isinstance(value, str) and value.strip():
            return value.strip()
        if info.field_name.endswith("env") and is_jax_env(value):
            return Ready(value)
        if callable(value) or (info.field_name.endswith("env") and hasattr(value, "step")):
            return value
        raise ValueError("it must be a name, a reference such as module:name, or a callable")

    @property
    def steps_per_iteration(self) -> int:
        """The most steps that a rollout takes."""
        return self.num_envs * self.rollout_steps * self.action_repeat

    @property
    def most_steps(self) -> int | None:
        """The most that the budget allows. `minutes` does not say."""
        by_iterations = self.iterations and self.iterations * self.steps_per_iteration
        return min(filter(None, (self.steps, by_iterations)), default=None)

    def given(self) -> dict[str, Any]:
        """The settings that were set, as opposed to left to their defaults."""
        return {name: value for name, value in self if name in self.model_fields_set}


def group_of(name: str) -> str:
    """The heading under which a setting is listed."""
    extra = Config.model_fields[name].json_schema_extra
    assert isinstance(extra, dict)
    return str(extra["group"])


def _explain(error: ValidationError, settings: Mapping[str, Any]) -> str:
    reasons: dict[str, list[str]] = {}
    for problem in error.errors():
        reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "it must")
        reasons.setdefault(str(problem["loc"][0]), []).append(reason)
    return "\n".join(
        f"{name} cannot be {settings[name]!r:.80}: {', or '.join(dict.fromkeys(why))}."
        if name in Config.model_fields
        else f"Unknown setting {name!r}.{_instead_of(name)}"
        for name, why in reasons.items()
    )


def _instead_of(name: str) -> str:
    if name in OTHER_NAMES:
        return f" Surefoot's counterpart is {OTHER_NAMES[name]}."
    return did_you_mean(name, Config.model_fields) or " See: surefoot train --help"
