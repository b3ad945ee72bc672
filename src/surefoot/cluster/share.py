"""What a rollout actor keeps: some of the run's training copies, and an ordinary collector for them."""

from typing import Any

import jax
import numpy as np

from surefoot.config.settings import Config
from surefoot.envs.batch import Batch
from surefoot.envs.host import Host
from surefoot.envs.probe import Facts
from surefoot.envs.source import Source
from surefoot.envs.worker import register
from surefoot.envs.workers import WorkerPool
from surefoot.learning.samples import Rollout
from surefoot.machine import prepare_jax
from surefoot.policy.network import Network
from surefoot.policy.player import Policy
from surefoot.training.collect import Collector
from surefoot.training.episodes import Played, play
from surefoot.training.roster import Episode


class Share:
    """The copies with these `indices`. An actor stands for a core, so it starts no worker process unasked."""

    def __init__(self, source: Source, specs: list[bytes], facts: Facts, config: Config, indices: range) -> None:
        jax.config.update("jax_platforms", "cpu")  # each process that sees a GPU takes most of its memory
        prepare_jax()
        register(source, specs)
        self._batch: Batch
        self._owner: Host | WorkerPool
        if workers := int(bool(config.step_timeout or config.restarts)) if config.workers == "auto" else config.workers:
            self._owner = WorkerPool(min(workers, len(indices)), config.step_timeout, config.restarts)
            self._batch = self._owner.open(source, facts, indices)
        else:
            self._owner = Host()
            self._owner.open(0, source, facts, indices)
            self._batch = self._owner.batches[0]
        self._collector: Collector | None = None

    def adopt(self, network: Network, config: Config) -> None:
        """Take the network once, so that it is traced once, and the settings as the run begins with them."""
        self._network, self._config = network, config
        jax.config.update("jax_disable_jit", not config.jit)

    def collect(self, policy: Policy, iteration: int, steps: int, limit: int) -> tuple[Rollout, list[Episode], int]:
        if self._collector is None:
            self._collector = Collector(self._batch, self._network, self._config, iteration, is_share=True)
        return self._collector.collect(policy, iteration, steps, limit)

    def abandon(self, copies: np.ndarray) -> None:
        if self._collector is not None:
            self._collector.abandon(copies)

    def play(self, policy: Policy, seeds: np.ndarray, max_steps: int) -> Played:
        return play(self._batch, self._network, policy, seeds, max_steps)

    def call(self, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        return self._batch.call(method, *args, **kwargs)

    def close(self) -> None:
        self._owner.close()
