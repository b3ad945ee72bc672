"""How rates change over a run."""

import math


def schedule(kind: str, progress: float, end: float) -> float:
    """The share of its first value that a setting has at `progress`, from 0 to 1. It stays at `end` after that."""
    if kind == "constant":
        return 1.0
    progress = min(progress, 1.0)
    remaining = 1 - progress if kind == "linear" else (1 + math.cos(math.pi * progress)) / 2
    return end + (1 - end) * remaining


def adapt_rate(factor: float, kl: float, adaptive_kl: float) -> float:
    """The factor on the actor's rate: lower after an iteration above `adaptive_kl`, back toward 1 after one below."""
    return max(factor * 0.9, 0.01) if kl > adaptive_kl else min(factor / 0.9, 1.0)
