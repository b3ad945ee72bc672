"""The search space of `tune`: for each setting a range of numbers, or a list of choices."""

import math
import numbers
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from surefoot.config.files import read_settings
from surefoot.config.settings import Config
from surefoot.errors import ConfigError
from surefoot.paths import user_path
from surefoot.studies.variants import Variant, listed_values, refuse_unfair, shown

SpaceLike = Mapping[str, Any] | str | os.PathLike[str]
Point = dict[str, Any]  # for each setting, a share of its range from 0 to 1, or the index of a choice

_RANGE = re.compile(r"\s*([-+.\d][-+.\deE_]*?)\s*\.\.\s*([-+.\d][-+.\deE_]*)\s*(\w*)\s*")
_DIGITS = 3
# Each scale as a function onto the line on which it is even, and the inverse.
_SCALES: dict[str, tuple[Any, Any]] = {
    "linear": (float, float),
    "log": (math.log, math.exp),
    "horizon": (lambda value: -math.log(1 - value), lambda position: 1 - math.exp(-position)),
}


@dataclass(frozen=True)
class Range:
    """Numbers from `low` to `high`; whole ones if those are. `horizon` is the log scale of 1 / (1 − x)."""

    low: float
    high: float
    scale: str

    @property
    def examples(self) -> tuple[Any, ...]:
        return self.low, self.high

    @property
    def size(self) -> float:
        return self.high - self.low + 1 if isinstance(self.low, int) else math.inf

    def positions(self) -> Iterable[float]:
        """The share of each whole number."""
        return map(self.nearest, range(int(self.low), int(self.high) + 1))

    def value(self, share: float) -> float:
        """The number that far along, rounded to read well."""
        forward, back = _SCALES[self.scale]
        value = back((1 - share) * forward(self.low) + share * forward(self.high))
        if isinstance(self.low, int):
            return round(value)
        unit = {"log": value, "horizon": 1 - value}.get(self.scale, math.inf)
        places = _DIGITS - 1 - math.floor(math.log10(min(unit, self.high - self.low)))
        return min(max(round(value, places), self.low), self.high)

    def nearest(self, value: Any) -> float:
        """The share at which the range comes nearest to `value`; its middle, if that is no number."""
        if not _is_number(value):
            return 0.5
        low, at, high = map(_SCALES[self.scale][0], (self.low, min(max(value, self.low), self.high), self.high))
        return (at - low) / (high - low)

    def __str__(self) -> str:
        return f"{self.low}..{self.high} {self.scale}"


@dataclass(frozen=True)
class Choices:
    """Values in no order."""

    examples: tuple[Any, ...]

    @property
    def size(self) -> int:
        return len(self.examples)

    def positions(self) -> Iterable[int]:
        return range(self.size)

    def value(self, index: int) -> Any:
        return self.examples[index]

    def nearest(self, value: Any) -> int:
        """The index of `value`, or else of the nearest number, or else 0."""
        if value in self.examples:
            return self.examples.index(value)
        gaps = [abs(each - value) if _is_number(each) and _is_number(value) else math.inf for each in self.examples]
        return gaps.index(min(gaps))

    def __str__(self) -> str:
        return ",".join(map(shown, self.examples))


Space = dict[str, Range | Choices]


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def values_at(space: Space, point: Point) -> dict[str, Any]:
    return {name: dimension.value(point[name]) for name, dimension in space.items()}


def default_space(start: Variant) -> Space:
    """What is usually worth searching. All are numbers that compile nothing, and some algorithms read only a few."""
    config = start.config
    rates = "2e-4..2e-2" if config.optimizer == "muon" else "3e-5..1e-2"
    ranges = {
        "learning_rate": config.algorithm != "trpo" and rates,
        "critic_learning_rate": not config.shared and rates,
        "gamma": "0.9..0.999",
        "gae_lambda": "0.5..0.98",
        "clip": "0.1..0.4",
        "penalty_kl": "0.003..0.03 log",
        "max_kl": "0.002..0.05",
        "entropy": bool(start.facts.actions.sizes) and "1e-4..0.1",
        "log_std": config.start_from is None and "-1.5..0.5",
    }
    return read_space({name: text for name, text in ranges.items() if text})


def read_space(space: SpaceLike) -> Space:
    """A space from what the user wrote, in a YAML file or a mapping. Each value is checked by itself."""
    if isinstance(space, str | os.PathLike):
        space = read_settings(user_path(space))
    if not isinstance(space, Mapping) or not space:
        raise ConfigError("The search space must map settings to ranges or choices, as in: {clip: 0.1..0.4}")
    try:
        return {name: _dimension(str(name), written) for name, written in space.items()}
    except ConfigError as error:
        raise ConfigError(f"In the search space: {error}") from None


def _dimension(name: str, written: Any) -> Range | Choices:
    refuse_unfair(name)
    if isinstance(written, tuple) and len(written) == 2 and all(map(_is_number, written)):
        return _range(name, written[0], written[1], "")
    if isinstance(written, Mapping) and written.keys() & {"low", "high", "min", "max"}:
        raise ConfigError(f"{name} has a mapping for a range. Write it as LOW..HIGH, as in 0.1..0.4")
    listed = listed_values(name, written)
    if len(listed) == 1 and isinstance(listed[0], str) and (match := _RANGE.fullmatch(listed[0])):
        return _range(name, *match.groups())
    values = [_checked(name, value) for value in listed]
    if any(value in values[:index] for index, value in enumerate(values)):
        raise ConfigError(f"{name} lists a choice twice. List each once, and put one that is a list in brackets.")
    return Choices(tuple(values))


def _checked(name: str, value: Any) -> Any:
    return getattr(Config(**{name: value}), name)


def _range(name: str, first: Any, last: Any, scale: str) -> Range:
    low, high = _checked(name, first), _checked(name, last)
    if type(low) not in (int, float):
        raise ConfigError(f"{name} is not a number, so it has no range. List its choices, with commas between them.")
    if low >= high:
        raise ConfigError(f"The range of {name} must rise, and {low}..{high} does not. Put the lower end first.")
    # How many times over each curved scale's quantity grows; 0 where the range does not allow the scale.
    growth = {"log": high / low if low > 0 else 0, "horizon": (1 - low) / (1 - high) if low >= 0 and high < 1 else 0}
    scale = scale or next((curved for curved, times in growth.items() if round(times, 6) >= 10), "linear")
    if scale != "linear" and not growth.get(scale):
        raise ConfigError(
            f"The range of {name} cannot have the scale {scale!r}. Use linear, log for numbers above 0, or horizon for"
            " numbers from 0 to below 1."
        )
    return Range(low, high, scale)
