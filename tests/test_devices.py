"""The choice of devices, and learning across several. CPU devices stand in for GPUs."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from envs_own import Spot
from helpers import tiny_run
from shell import tensors

from surefoot import platforms
from surefoot.config.settings import Config
from surefoot.errors import ConfigError
from surefoot.policy import convolutions
from surefoot.training.devices import _candidates

SCRIPT = """
import json, jax, surefoot
from jax_envs import Cue
from surefoot.training import devices
from surefoot.training.compiled import trainer

small = dict(num_envs=4, rollout_steps=16, minibatch_size=32, hidden=4, optimizer="adam", layer_norm="none")
small |= dict(critic=False, whole_episodes=False, iterations=3, eval_every=0, score_episodes=0, quiet=True)
seen, iterate = {}, trainer.CompiledTrainer.iterate

def watched(*arguments):
    result = iterate(*arguments)
    seen["copies"] = [len(shard.data) for shard in result.state.carried.copies.total.addressable_shards]
    return result

trainer.CompiledTrainer.iterate = watched
for count in (1, 2):
    surefoot.train(Cue, out=f"jax{count}", num_devices=count, **small)
surefoot.train(Cue, out="resumed", num_devices=2, **small | dict(iterations=1))
surefoot.resume("resumed", env=Cue, iterations=3, quiet=True)

small |= dict(env="CartPole-v1", backend="gymnasium", workers=0, iterations=2)
surefoot.train(out="host1", **small)
cpu, *others = jax.devices()
devices._local_devices = lambda: ([cpu], others)
measure, seen["timed"] = devices._learning_seconds, []

def favoring_many(*arguments):
    seen["timed"].append([len(arguments[-1]), measure(*arguments) > 0])
    return 100 / len(arguments[-1])

devices._learning_seconds = favoring_many
surefoot.train(out="host2", **small | dict(quiet=False))
print(json.dumps(seen))
"""


def test_several_devices_share_the_work_and_change_only_rounding():
    variables = {"XLA_FLAGS": "--xla_force_host_platform_device_count=3", "JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}
    variables |= {"JAX_PLATFORMS": "cpu", "PYTHONUTF8": "1"}
    variables["PYTHONPATH"] = os.pathsep.join([str(Path(__file__).parent), *sys.path])
    command = [sys.executable, "-c", SCRIPT]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, encoding="utf-8", timeout=240)
    assert done.returncode == 0, done.stderr
    seen = json.loads(done.stdout)
    assert seen["copies"] == [2, 2]
    assert seen["timed"] == [[1, True], [1, True], [2, True]]
    assert re.search(r"Device: 2 × CPU.* \(2× as fast as CPU", done.stderr)
    for one, other, tolerance in [("jax1", "jax2", 1e-4), ("host1", "host2", 1e-4), ("jax2", "resumed", 0)]:
        first, second = tensors(one), tensors(other)
        for name in first.keys() - {"progress"}:
            np.testing.assert_allclose(first[name], second[name], tolerance, tolerance, err_msg=f"{other}: {name}")


def test_a_gpu_is_a_candidate_only_where_the_settings_allow_it():
    def candidates(**settings):
        return _candidates(Config(**settings), ["cpu"], ["gpu0", "gpu1"])

    assert candidates() == [("cpu",), ("gpu0",), ("gpu0", "gpu1")]
    assert candidates(device="cpu") == [("cpu",)]
    assert candidates(device="gpu", num_envs=5) == [("gpu0",)]
    assert candidates(num_devices=2) == [("gpu0", "gpu1")]
    with pytest.raises(ConfigError, match="cannot share minibatch_size=65 evenly"):
        candidates(num_devices=2, minibatch_size=65)


def test_beside_a_gpu_the_agent_acts_on_the_cpu_with_the_program_that_suits_it(monkeypatch):
    agent, picture = tiny_run(Spot, hidden=5).agent, Spot().reset(seed=0)[0]
    monkeypatch.setattr("jax.default_backend", lambda: "gpu")
    monkeypatch.setattr(platforms, "_cpu_beside_gpu", platforms._cpu_beside_gpu.__wrapped__)
    used, by_products = [], convolutions.by_products
    monkeypatch.setattr(convolutions, "by_products", lambda *given: used.append(given) or by_products(*given))
    assert not platforms.on_cpu()
    agent.act(picture)
    assert used


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"device": "gpu"}, "finds no GPU.*cuda"), ({"device": "cpu", "num_devices": 3}, "finds 1 .*device_count=3")],
)
def test_devices_that_are_not_there_are_refused(settings, message, monkeypatch):
    monkeypatch.setattr("jax.default_backend", lambda: "cpu")
    with pytest.raises(ConfigError, match=message):
        tiny_run(out="run", **settings)
    assert not Path("run").exists()
