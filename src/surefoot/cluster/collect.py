"""Collecting on Ray: each actor plays its copies with the current policy, and the parts are joined into one rollout."""

import jax
import numpy as np

from surefoot.cluster.copies import RemoteCopies
from surefoot.config.settings import Config
from surefoot.learning.samples import Rollout
from surefoot.policy.network import Network
from surefoot.policy.player import Policy
from surefoot.training.collect import saturation, steps_after_rows
from surefoot.training.roster import Episode


class RemoteCollector:
    """Does what `Collector` does, with the same seeds and noise for each copy."""

    def __init__(self, batch: RemoteCopies, network: Network, config: Config) -> None:
        self.batch, self._network, self._most_steps = batch, network, config.steps_per_iteration
        batch.adopt(network, config)

    def abandon(self, copies: np.ndarray) -> None:
        """Give up the episodes of these copies."""
        self.batch.ask("abandon", [(copies[np.isin(copies, share)] - share.start,) for share in self.batch.shares])

    def collect(self, policy: Policy, iteration: int, steps: int, limit: float) -> tuple[Rollout, list[Episode], int]:
        """The steps that are left before `limit` are shared out like the copies, so no actor needs to ask another."""
        size, shares = self.batch.size, self.batch.shares
        left = int(min(limit - steps, self._most_steps))
        limits = [steps + left * share.stop // size - left * share.start // size for share in shares]
        answers = self.batch.ask("collect", [(policy, iteration, steps, own) for own in limits])
        parts, endings, counts = zip(*answers, strict=True)
        rollout = jax.tree.map(lambda *arrays: np.concatenate(arrays, axis=1), *parts)

        total = steps + sum(count - steps for count in counts)
        after_row, episodes = steps_after_rows(rollout, steps, total), []
        for share, part, ended, count in zip(shares, parts, endings, counts, strict=True):
            rows = np.searchsorted(steps_after_rows(part, steps, count)[:-1], [episode.steps for episode in ended])
            episodes += [
                episode._replace(steps=int(after_row[row]), copy=share[episode.copy])
                for episode, row in zip(ended, rows, strict=True)
            ]
        episodes.sort(key=lambda episode: (episode.steps, episode.copy))
        return rollout, episodes, total

    def saturation(self, rollout: Rollout) -> dict[str, float]:
        return saturation(rollout, self.batch.facts, self._network)
