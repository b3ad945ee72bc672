"""Playing whole episodes with a frozen policy."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from surefoot.envs.batch import IDLE, LOST, RESET, STEP, Batch, Buffers, FirstCopies
from surefoot.policy.holding import Holder
from surefoot.policy.network import LOG_STD, Network
from surefoot.policy.player import Policy

_FEW_COPIES = 64  # to leave out fewer idle ones would not pay for compiling the policy at another size


class Played(NamedTuple):
    """Episodes, in the order of their seeds, and what they cost."""

    returns: np.ndarray
    lengths: np.ndarray
    cut: int  # episodes that reached the limit on steps before they ended
    advances: int
    touched: np.ndarray  # the copies that are no longer where they were


def play(
    batch: Batch,
    network: Network,
    policy: Policy,
    seeds: np.ndarray,
    max_steps: int,
    rng: np.random.Generator | None = None,
    watch: Callable[[Buffers, np.ndarray, np.ndarray], None] | None = None,
) -> Played:
    """One episode for each seed: greedy, or with `rng`, sampled.

    A free copy takes the next seed, and every episode is played out, so short ones are not favored. After each advance,
    `watch` gets the buffers, the number of each copy's episode, and which of those are now over.
    """
    whole, needed = batch, max(1 << (len(seeds) - 1).bit_length(), _FEW_COPIES)
    batch = FirstCopies(whole, needed) if whole.size > 2 * needed else whole
    buffers, head, player = batch.buffers, network.head, Holder(network, batch.size)
    player.use(policy)
    waiting = list(range(len(seeds)))[::-1]
    returns, lengths = np.zeros(len(seeds)), np.zeros(len(seeds), int)
    episode, totals = np.full(batch.size, -1), np.zeros(batch.size)
    commands = np.full(batch.size, IDLE, np.int8)
    free, cut, advances = list(range(batch.size)), 0, 0
    touched = np.zeros(batch.size, bool)
    while True:
        for copy in free:
            commands[copy], totals[copy] = RESET if waiting else IDLE, 0
            if waiting:
                episode[copy] = waiting.pop()
                buffers.seed[copy] = seeds[episode[copy]]
        if not commands.any():
            touched = np.append(touched, whole.buffers.command[batch.size :] == LOST)
            return Played(returns, lengths, cut, advances, touched)
        buffers.command[:] = commands
        batch.advance()
        advances += 1
        touched |= buffers.command != IDLE
        stepped, started = buffers.command == STEP, buffers.command == RESET
        totals += buffers.reward
        ended = buffers.terminated | buffers.truncated
        over = stepped & (ended | (batch.episode_steps >= max_steps))
        if watch:
            watch(buffers, episode, over)
        free = (over | ((buffers.command == LOST) & (commands != IDLE))).nonzero()[0].tolist()
        for copy in free:
            if over[copy]:
                returns[episode[copy]], lengths[episode[copy]] = totals[copy], batch.episode_steps[copy]
                cut += not ended[copy]
            else:
                waiting.append(episode[copy])
        commands[started] = STEP
        player.follow(buffers.observation, buffers.mask, stepped, started)
        noise = None if rng is None else head.noise(rng, (batch.size,), policy.weights.get(LOG_STD, 0.0))
        continuous, buffers.choices[:] = player.decide(buffers.mask, noise)
        buffers.continuous[:] = head.squash(continuous)
