"""The choice of devices. Timing decides it, and it changes nothing in a run but rounding."""

import functools
import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from surefoot.config.settings import Config
from surefoot.errors import ConfigError, install_command
from surefoot.policy.layers import Weights
from surefoot.policy.network import Inputs, Network
from surefoot.training.placement import Placement

_TIMED_STEPS = 4  # in one call, as an update has many, so that the cost of the call itself counts for little


class Devices(NamedTuple):
    """Where a run acts, and where it learns."""

    acting: Any
    learning: tuple[Any, ...]
    reason: str = ""

    @property
    def placement(self) -> Placement:
        """Where all is on the default device already, nothing need be moved."""
        return Placement(() if self.learning == (self.acting,) else self.learning)

    @property
    def default(self) -> Any:
        """What to make JAX's default device; None if it is that already, since naming one would compile anew."""
        return None if self.acting == jax.local_devices()[0] else self.acting

    def __str__(self) -> str:
        kind = "CPU" if self.learning[0].platform == "cpu" else self.learning[0].device_kind
        name = kind if len(self.learning) == 1 else f"{len(self.learning)} × {kind}"
        return name if self.acting in self.learning else f"{name}, acting on the CPU"


def choose_devices(config: Config, network: Network) -> Devices:
    """The devices that the settings name. Where they leave a choice, the network is timed on each."""
    cpus, gpus = _local_devices()
    candidates = _candidates(config, cpus, gpus)
    if len(candidates) == 1 and (config.backend == "jax" or candidates[0][0] in cpus):
        return Devices(candidates[0][0], candidates[0])
    weights = network.initialize(np.random.default_rng(0), config.log_std)
    acting = {device: _acting_seconds(config, network, weights, device) for device in (cpus[0], gpus[0])}
    seconds = {}
    for learning in candidates:
        # A policy call from the host is often quicker on the CPU, even where the update is not.
        actors = [learning[0]] if config.backend == "jax" else [learning[0], cpus[0]]
        actor = min(actors, key=acting.__getitem__)
        seconds[Devices(actor, learning)] = acting[actor] + _learning_seconds(config, network, weights, learning)
    best, *others = sorted(seconds, key=seconds.__getitem__)
    return best._replace(reason=", ".join(f"{seconds[each] / seconds[best]:.2g}× as fast as {each}" for each in others))


def _local_devices() -> tuple[list[Any], list[Any]]:
    return jax.local_devices(backend="cpu"), [] if jax.default_backend() == "cpu" else jax.local_devices()


def _candidates(config: Config, cpus: list[Any], gpus: list[Any]) -> list[tuple[Any, ...]]:
    """The groups of devices that the settings allow."""
    if config.device == "gpu" and not gpus:
        raise ConfigError(
            "device=gpu, but JAX finds no GPU. On Linux with an NVIDIA driver, install the `cuda` extra"
            f" ({install_command('cuda')}), and check CUDA_VISIBLE_DEVICES and JAX_PLATFORMS. Or use device=cpu."
        )
    usable_gpus, count = gpus if config.device != "cpu" else [], config.num_devices
    if count == "auto":
        all_gpus = usable_gpus if usable_gpus and not _uneven(config, len(usable_gpus)) else []
        groups = [cpus[:1] if config.device != "gpu" else [], usable_gpus[:1], all_gpus]
        return list(dict.fromkeys(tuple(group) for group in groups if group))
    kinds = [usable_gpus] if config.device == "gpu" else [cpus, usable_gpus]
    if count > (most := max(map(len, kinds))):
        remedy = "" if usable_gpus else f", or set XLA_FLAGS=--xla_force_host_platform_device_count={count}"
        raise ConfigError(f"num_devices={count}, but JAX finds {most} for device={config.device}. Lower it{remedy}.")
    if name := _uneven(config, count):
        raise ConfigError(
            f"{count} devices cannot share {name}={getattr(config, name)} evenly. Give a multiple of {count}."
        )
    return [tuple(kind[:count]) for kind in kinds if len(kind) >= count]


def _uneven(config: Config, count: int) -> str | None:
    """The setting that keeps so many devices from taking equal shares, if there is one."""
    return next((name for name in ("num_envs", "minibatch_size") if (getattr(config, name) or 0) % count), None)


def _acting_seconds(config: Config, network: Network, weights: Weights, device: Any) -> float:
    """Of a rollout."""
    weights, inputs = jax.device_put(weights, device), _blank(network, 1, config.num_envs)
    if config.backend == "jax":  # its observations are on the device already
        inputs = jax.device_put(inputs, device)
    with jax.default_device(device):
        return config.rollout_steps * _seconds(lambda: np.asarray(_outputs(network, weights, inputs)))


def _learning_seconds(config: Config, network: Network, weights: Weights, devices: tuple[Any, ...]) -> float:
    """Of an iteration's gradient steps."""
    samples, length = config.num_envs * config.rollout_steps, config.sequence_length if network.memory_size else 1
    size, placement = min(config.minibatch_size or samples, samples), Placement(devices)
    weights, inputs = placement.whole(weights), placement.split(_blank(network, length, max(size // length, 1)), 1)
    steps = config.epochs * math.ceil(samples / size)
    with placement.as_default():
        return steps / _TIMED_STEPS * _seconds(lambda: _descend(network, weights, inputs))


def _blank(network: Network, length: int, size: int) -> Inputs:
    flags = np.ones((length, size), bool)
    observation = {name: np.zeros((length, size, *shape), dtype) for name, shape, dtype in network.arrays}
    return Inputs(observation, network.empty_memory(size), flags, flags)


@functools.partial(jax.jit, static_argnums=0)
def _outputs(network: Network, weights: Weights, inputs: Inputs) -> Any:
    return network(weights, inputs, ("actor",)).actor


@functools.partial(jax.jit, static_argnums=0)
def _descend(network: Network, weights: Weights, inputs: Inputs) -> Weights:
    def loss(weights: Weights) -> Any:
        return sum((output**2).mean() for output in network(weights, inputs, network.roles)[:2] if output is not None)

    def step(_: Any, weights: Weights) -> Weights:
        return jax.tree.map(lambda weight, slope: weight - 1e-3 * slope, weights, jax.grad(loss)(weights))

    return jax.lax.fori_loop(0, _TIMED_STEPS, step, weights)


def _seconds(call: Callable[[], Any]) -> float:
    """The least of a few tries, the first of which compiles."""
    times = []
    for _ in range(4):
        started = time.perf_counter()
        jax.block_until_ready(call())
        times.append(time.perf_counter() - started)
    return min(times)
