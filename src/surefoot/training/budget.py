"""How much of a run's budget is spent."""

from collections.abc import Mapping
from typing import Any

from surefoot.config.settings import BUDGETS, Config


def budget_in_words(settings: Mapping[str, Any]) -> str:
    """As in `200,000 steps or 5 minutes`."""
    return " or ".join(f"{settings[name]:,} {name}" for name in BUDGETS if settings.get(name))


def amounts(steps: int, iterations: int, seconds: float) -> dict[str, float]:
    """What a run has used, under the name of each kind of budget."""
    return {"steps": steps, "iterations": iterations, "minutes": seconds / 60}


def share_spent(config: Config, steps: int, iterations: int, seconds: float) -> float:
    """From 0 to 1, by whichever budget is nearest its end. Every run gets at least one iteration."""
    used = amounts(steps, iterations, seconds)
    shares = [amount / budget for name, amount in used.items() if (budget := getattr(config, name))]
    return min(max(shares), 1.0) if iterations else 0.0
