"""Check that Surefoot and Stable-Baselines3 compute the same advantages, PPO loss and gradient on one fixed batch.

    python benchmarks/sb3_agreement.py --peers PYTHON

PYTHON has Stable-Baselines3, and needs no Surefoot. It runs this file too: its `PPO.learn` collects a batch, and
computes the loss once with weights that have been moved so that some ratios are clipped. Surefoot then gets the same
steps and both sets of weights.

One convention differs. To standardize, Stable-Baselines3 divides by the sample deviation and Surefoot by the
population's, so Surefoot's standardized advantages are multiplied by √((n − 1) / n) here.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

TOLERANCE = 1e-5
COPIES, STEPS, TIME_LIMIT = 4, 128, 20
GAMMA, GAE_LAMBDA, CLIP, ENTROPY, VALUE_WEIGHT = 0.99, 0.95, 0.2, 0.01, 0.5
OBSERVATIONS = gym.spaces.Box(-np.inf, np.inf, (6,))
ACTIONS: dict[str, gym.Space] = {
    "discrete": gym.spaces.Discrete(4),
    "multi-discrete": gym.spaces.MultiDiscrete([3, 2]),
    "continuous": gym.spaces.Box(-1, 1, (3,)),
}
LAYERS = {
    "actor.trunk.0": "mlp_extractor.policy_net.0",
    "actor.trunk.1": "mlp_extractor.policy_net.2",
    "actor.output": "action_net",
    "critic.trunk.0": "mlp_extractor.value_net.0",
    "critic.trunk.1": "mlp_extractor.value_net.2",
    "critic.output": "value_net",
}
ROW = np.dtype(
    [
        ("observation", "f4", OBSERVATIONS.shape),
        ("reward", "f4"),
        ("terminated", "?"),
        ("truncated", "?"),
        ("valid", "?"),
    ]
)


class RecordedNoise(gym.Env):
    """Random observations, rewards and terminations under a time limit, kept as the rows of a Surefoot rollout."""

    def __init__(self, actions: gym.Space) -> None:
        self.observation_space, self.action_space = OBSERVATIONS, actions
        self.rows: list[tuple[Any, ...]] = []

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.time = 0
        return self._observe(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.time += 1
        outcome = (self.np_random.normal(0, 0.5), self.np_random.random() < 0.04, self.time == TIME_LIMIT)
        self.rows[-1] = (self.rows[-1][0], *outcome, True)
        return self._observe(), *outcome, {}

    def _observe(self) -> np.ndarray:
        """Each observation opens a row, which stays invalid unless a step is taken from it."""
        self.rows.append((self.np_random.standard_normal(OBSERVATIONS.shape, np.float32), 0, False, False, False))
        return self.rows[-1][0]


def by_our_names(prefix: str, theirs: dict[str, Any]) -> dict[str, np.ndarray]:
    """Copies of a PyTorch policy's tensors, named and laid out as Surefoot's weights are."""
    names = {"actor.log_std": "log_std"}
    for ours, layer in LAYERS.items():
        names |= {f"{ours}.matrix": f"{layer}.weight", f"{ours}.bias": f"{layer}.bias"}
    return {f"{prefix}/{ours}": theirs[name].numpy().T.copy() for ours, name in names.items() if name in theirs}


def record_peer(actions: gym.Space) -> dict[str, Any]:
    """Stable-Baselines3's batch, weights and results. Per-step arrays hold one copy's steps after another's."""
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.callbacks import BaseCallback
    from stable_baselines3.common.vec_env import DummyVecEnv

    torch.set_num_threads(1)
    copies = [RecordedNoise(actions) for _ in range(COPIES)]
    model = PPO(
        "MlpPolicy",
        DummyVecEnv([lambda env=env: env for env in copies]),
        n_steps=STEPS,
        batch_size=COPIES * STEPS,
        n_epochs=1,
        gamma=GAMMA,
        gae_lambda=GAE_LAMBDA,
        clip_range=CLIP,
        ent_coef=ENTROPY,
        vf_coef=VALUE_WEIGHT,
        max_grad_norm=1e9,
        seed=0,
        device="cpu",
    )
    record: dict[str, Any] = {}

    class MoveWeights(BaseCallback):
        def _on_step(self) -> bool:
            return True

        def _on_rollout_end(self) -> None:
            for name in ("actions", "advantages", "returns", "log_probs"):
                record[name] = np.concatenate(getattr(model.rollout_buffer, name).swapaxes(0, 1))
            record.update(by_our_names("old", model.policy.state_dict()))
            for weight in model.policy.parameters():
                weight.data += 0.04 * torch.randn_like(weight)
            record.update(by_our_names("new", model.policy.state_dict()))

    model.learn(COPIES * STEPS, callback=MoveWeights())
    length = max(len(env.rows) for env in copies)
    record["rows"] = np.stack([np.array(env.rows + env.rows[-1:] * (length - len(env.rows)), ROW) for env in copies], 1)
    gradients = {name: weight.grad for name, weight in model.policy.named_parameters()}
    return record | by_our_names("gradient", gradients) | dict(model.logger.name_to_value)


def differences(actions: gym.Space, peer: dict[str, Any]) -> dict[str, float]:
    """The largest absolute difference between each of Surefoot's results and the peer's."""
    import jax

    from surefoot import Config
    from surefoot.envs.probe import Facts
    from surefoot.learning.advantages import gae, standardize
    from surefoot.learning.descent import Descent, loss
    from surefoot.learning.objectives import clipped
    from surefoot.learning.samples import Estimator, Rollout, estimate
    from surefoot.policy.network import Network

    old, new, their_gradient = (
        {key.removeprefix(prefix): array for key, array in peer.items() if key.startswith(prefix)}
        for prefix in ("old/", "new/", "gradient/")
    )
    config = Config(hidden=(64, 64), activation="tanh", layer_norm="none", shared=False, distribution="gaussian")
    network = Network.create(config, Facts(OBSERVATIONS, actions))
    numbers = {name: value for name, value in config if isinstance(value, float) and name != "critic_lambda"}
    numbers |= {"gamma": GAMMA, "gae_lambda": GAE_LAMBDA, "clip": CLIP, "entropy": ENTROPY}
    numbers |= {"value_weight": VALUE_WEIGHT, "action_penalty": 0.0}

    rows, valid = peer["rows"][:-1], peer["rows"]["valid"][:-1]
    if not (rows["terminated"].any() and rows["truncated"].any() and 0 < peer["train/clip_fraction"] < 1):
        sys.exit("The batch must have terminations, truncations, and ratios on both sides of the clip.")
    taken = np.zeros((*valid.shape, peer["actions"].shape[-1]), np.float32)
    taken.swapaxes(0, 1)[valid.T] = peer["actions"]
    is_box = isinstance(actions, gym.spaces.Box)
    rollout = Rollout(
        observation={"numbers": peer["rows"]["observation"]},
        first=np.zeros(peer["rows"].shape, bool),
        memory={},
        mask=None,
        continuous=taken if is_box else taken[..., :0],
        choices=(taken[..., :0] if is_box else taken).astype(np.int32),
        **{name: rows[name] for name in ("reward", "terminated", "truncated", "valid")},
    )
    samples = estimate(Estimator(network, gae, "none", 1), old, None, rollout, numbers)[0]
    standardized = standardize(samples.advantage, samples.valid) * np.sqrt(1 - 1 / valid.sum())
    plan = Descent(network, network.roles, clipped, "squared", "adam")
    (total, terms), gradient = jax.jit(jax.value_and_grad(loss, argnums=1, has_aux=True), static_argnums=0)(
        plan, new, samples._replace(advantage=standardized), numbers
    )

    def in_peer_order(array: Any) -> np.ndarray:
        return np.asarray(array).reshape(valid.shape).T[valid.T]

    pairs = {
        "advantages": (in_peer_order(samples.advantage), peer["advantages"]),
        "value targets": (in_peer_order(samples.target), peer["returns"]),
        "log-probabilities": (in_peer_order(samples.old_log_prob), peer["log_probs"]),
        "policy loss": (terms["actor_loss"], peer["train/policy_gradient_loss"]),
        "value loss": (terms["critic_loss"], peer["train/value_loss"]),
        "entropy": (terms["entropy"], -peer["train/entropy_loss"]),
        "clip fraction": (terms["clip_fraction"], peer["train/clip_fraction"]),
        "PPO loss": (total, peer["train/loss"]),
        "its gradient": [np.concatenate([np.ravel(tree[name]) for name in new]) for tree in (gradient, their_gradient)],
    }
    return {name: float(np.abs(np.asarray(ours) - theirs).max()) for name, (ours, theirs) in pairs.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    side = parser.add_mutually_exclusive_group(required=True)
    side.add_argument("--peers", metavar="PYTHON", help="an interpreter that has Stable-Baselines3")
    side.add_argument("--record", type=Path, metavar="FOLDER", help="what PYTHON is asked to do: write its results")
    arguments = parser.parse_args()
    if arguments.record:
        for kind, actions in ACTIONS.items():
            np.savez(arguments.record / kind, **record_peer(actions))
        return

    with tempfile.TemporaryDirectory() as folder:
        try:
            subprocess.run([arguments.peers, __file__, "--record", folder], check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            sys.exit(f"--peers must name a Python that has stable-baselines3: {error}")
        table = {}
        for kind, actions in ACTIONS.items():
            with np.load(Path(folder, f"{kind}.npz")) as peer:
                table[kind] = differences(actions, dict(peer))

    print(f"| largest difference, {COPIES * STEPS} samples | {' | '.join(table)} |\n|{' --- |' * (len(table) + 1)}")
    for name in table["discrete"]:
        print(f"| {name} | {' | '.join(f'{column[name]:.1e}' for column in table.values())} |")
    if not all(difference <= TOLERANCE for column in table.values() for difference in column.values()):
        sys.exit(f"Some differences are above {TOLERANCE:g}.")


if __name__ == "__main__":
    main()
