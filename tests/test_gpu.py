"""A real GPU learns what the CPU does. These tests are skipped where JAX finds none."""

import jax
import numpy as np
import pytest
from envs_own import Gates, Spot
from helpers import tiny_run
from jax_envs import Cue, Mixed
from shell import assert_same_tensors, tensors

import surefoot

pytestmark = pytest.mark.skipif(jax.default_backend() == "cpu", reason="JAX finds no GPU")

COMPILED = {"backend": "jax", "workers": "auto"}
CASES = {
    "discrete": ("CartPole-v1", {}),
    "continuous": ("Pendulum-v1", {}),
    "trpo": ("Pendulum-v1", {"algorithm": "trpo"}),
    "a2c": ("CartPole-v1", {"algorithm": "a2c"}),
    "memory and masks": (Gates, {"memory": "gru"}),
    "images": (Spot, {}),
    "compiled": (Cue, COMPILED),
    "compiled images": (Mixed, COMPILED),
}


@pytest.mark.parametrize(("env", "settings"), CASES.values(), ids=CASES)
def test_an_iteration_is_that_of_the_cpu_but_for_rounding(env, settings):
    cpu, gpu = (tiny_run(env, device=device, iterations=1, **settings) for device in ("cpu", "gpu"))
    assert cpu.summary["device"] == "CPU" and jax.devices()[0].device_kind in gpu.summary["device"]
    for name in ("steps", "reward", "kl", "entropy", "actor_loss", "critic_loss"):
        assert gpu.metrics[0][name] == pytest.approx(cpu.metrics[0][name], rel=1e-3, abs=1e-5), name


@pytest.mark.parametrize("case", ["continuous", "compiled", "compiled images"])
def test_a_seed_repeats_its_run(case):
    env, settings = CASES[case]
    first, second = (tiny_run(env, device="gpu", **settings) for _ in range(2))
    assert_same_tensors(tensors(first.path), tensors(second.path))


@pytest.mark.parametrize("case", ["images", "compiled"])
def test_a_run_moves_between_the_gpu_and_the_cpu(case):
    env, settings = CASES[case]
    run = tiny_run(env, device="gpu", **settings)
    for iterations, device in [(3, "cpu"), (4, "gpu")]:
        run = surefoot.resume(run, env=env, iterations=iterations, device=device, quiet=True)
        assert len(run.metrics) == iterations and (run.summary["device"] == "CPU") == (device == "cpu")


def test_what_the_gpu_learned_acts_and_is_exported():
    run = surefoot.train(Spot, target=0.95, steps=60_000, device="gpu", workers=0, quiet=True)
    agent, env = surefoot.load(run), Spot()
    assert run.solved and np.mean([agent.act(env.reset(seed=seed)[0]) == env.answer for seed in range(100)]) > 0.9
    assert surefoot.export(agent, "policy.onnx", quiet=True).path.exists()
