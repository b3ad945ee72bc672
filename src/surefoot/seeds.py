"""Independent random streams, all derived from a run's seed.

A stream depends on its purpose and position alone, so a resumed run needs no saved generator.
"""

import enum

import numpy as np


class Stream(enum.IntEnum):
    """What random numbers are for. The values are part of what a seed means: add, never renumber."""

    WEIGHTS = 0
    ENVIRONMENTS = 1
    ACTIONS = 2
    MINIBATCHES = 3
    EVALUATION = 4
    SCORE = 5
    EVAL_COMMAND = 6
    REHEARSAL = 7
    REMATCH = 8


def generator(seed: int, stream: Stream, position: int = 0) -> np.random.Generator:
    """The generator for one use, such as the action noise of iteration `position`."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream, position)))


def draw_seeds(rng: np.random.Generator, count: int) -> np.ndarray:
    """Seeds for `env.reset`, small enough for simulators that keep them in a signed 32-bit integer."""
    return rng.integers(2**31 - 1, size=count)
