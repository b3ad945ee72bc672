"""A shop that orders stock and sets its price each day: masked, mixed actions and a nested observation.

    surefoot check examples/stock.py:Shop
    surefoot train examples/stock.py:Shop --steps 200000

Running this file trains an agent and compares it with a reorder rule.
"""

import argparse
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces

import surefoot


class Offer(NamedTuple):
    """What a supplier will deliver."""

    units: int
    cost: float
    days: int  # until it arrives


OFFERS = (Offer(0, 0, 1), Offer(20, 130, 1), Offer(30, 140, 3), Offer(60, 250, 3))
NOTHING, EXPRESS, PALLET, TRUCK = range(4)
CAPACITY = 120  # units, on the shelf and on their way
CUSTOMERS = (14, 14, 16, 18, 26, 40, 32)  # on average, from Monday to Sunday
HOLDING_COST = 0.15  # for each unit left overnight
LONGEST_WAIT = max(offer.days for offer in OFFERS)


class Shop(gym.Env):
    """The reward is the day's profit. An order must fit in the store, and only express is open at weekends."""

    def __init__(self, days: int = 56) -> None:
        self.days = days
        self.observation_space = spaces.Dict(
            stock=spaces.Box(0, CAPACITY, (1,)),
            arriving=spaces.Box(0, CAPACITY, (LONGEST_WAIT,)),  # tomorrow, the day after, and so on
            weekday=spaces.Discrete(7),
        )
        self.action_space = spaces.Dict(order=spaces.Discrete(len(OFFERS)), price=spaces.Box(6, 16, (1,)))

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        self.day, self.stock, self.arriving = 0, int(self.np_random.integers(20, 60)), [0] * LONGEST_WAIT
        self.wanted = self.sold = 0
        return self._observe(), {"action_mask": self._mask()}

    def step(self, action: dict) -> tuple[dict, float, bool, bool, dict]:
        if not self._mask()["order"][action["order"]]:
            raise ValueError(f"Order {action['order']} is not possible today")
        offer, price = OFFERS[action["order"]], float(action["price"][0])
        self.arriving[offer.days - 1] += offer.units

        weekend = self.day % 7 >= 5
        willing = 1 / (1 + np.exp((price - (13 if weekend else 10)) / 1.5))  # weekend customers pay more
        wanted = int(self.np_random.poisson(CUSTOMERS[self.day % 7] * willing))
        sold = min(wanted, self.stock)
        profit = price * sold - offer.cost - HOLDING_COST * (self.stock - sold)

        self.stock += self.arriving.pop(0) - sold
        self.arriving.append(0)
        self.day, self.wanted, self.sold = self.day + 1, self.wanted + wanted, self.sold + sold
        info: dict[str, Any] = {"action_mask": self._mask()}
        if truncated := self.day >= self.days:  # the shop would go on, so this is no termination
            info["served"] = self.sold / max(self.wanted, 1)  # logged as info/served
        return self._observe(), profit, False, truncated, info

    def _observe(self) -> dict:
        return {
            "stock": np.array([self.stock], np.float32),
            "arriving": np.array(self.arriving, np.float32),
            "weekday": self.day % 7,
        }

    def _mask(self) -> dict:
        room, weekday = CAPACITY - self.stock - sum(self.arriving), self.day % 7 < 5
        return {"order": np.array([offer.units <= room and (weekday or offer.days == 1) for offer in OFFERS], np.int8)}


def reorder_rule(observation: dict, mask: dict) -> dict:
    """The baseline: one price, and a truck, the cheapest way to buy, whenever there is room for it."""
    return {"order": TRUCK if mask["order"][TRUCK] else NOTHING, "price": np.array([11], np.float32)}


def mean_profit(policy: Callable[..., dict], episodes: int = 50) -> float:
    """The profit of an episode under `policy(observation, mask=...)`, on the same seeds for every policy."""
    env, total = Shop(), 0.0
    for seed in range(episodes):
        observation, info = env.reset(seed=seed)
        for _ in range(env.days):
            observation, profit, _, _, info = env.step(policy(observation, mask=info["action_mask"]))
            total += profit
    return total / episodes


def main() -> None:
    parser = argparse.ArgumentParser(description="Train an agent to run the shop, and compare it with a reorder rule.")
    parser.add_argument("--steps", type=int, default=200_000)
    run = surefoot.train(f"{__file__}:Shop", steps=parser.parse_args().steps)
    agent = surefoot.load(run)
    print(f"Profit of the reorder rule: {mean_profit(reorder_rule):.0f}")
    print(f"Profit of the agent: {mean_profit(agent.act):.0f}")


if __name__ == "__main__":
    main()
