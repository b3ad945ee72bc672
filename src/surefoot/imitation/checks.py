"""Whether named arrays are demonstrations for an environment's spaces. Each refusal names the array."""

from typing import NoReturn

import numpy as np
from gymnasium import spaces

from surefoot.envs.probe import Facts
from surefoot.envs.spaces import Leaf, categories, leaves
from surefoot.errors import ConfigError, did_you_mean
from surefoot.imitation.files import Arrays, field

_ROUNDING = 1e-5  # of a bound, which logs in text or in another precision may have passed


def checked(arrays: Arrays, facts: Facts) -> Arrays:
    """The arrays in the shapes of their spaces, always with `terminated` and `truncated`, which mark the last row."""
    observations, actions, finals = (
        {field(name, address): leaf for address, leaf in leaves(space, name)}
        for name, space in (
            ("observations", facts.observation_space),
            ("actions", facts.action_space),
            ("final_observations", facts.observation_space),
        )
    )
    optional: dict[str, Leaf] = {
        "rewards": spaces.Box(-np.inf, np.inf, ()),
        "terminated": spaces.Discrete(2),
        "truncated": spaces.Discrete(2),
    }
    if facts.actions.sizes:
        optional["masks"] = spaces.MultiBinary(sum(facts.actions.sizes))
    known = observations | actions | optional | finals
    _check_names(arrays, [*observations, *actions, *(finals if finals.keys() & arrays.keys() else ())], list(known))
    arrays = {name: _of_space(name, array, known[name]) for name, array in arrays.items()}

    measure = next(iter(actions))
    steps = len(arrays[measure])
    if not steps:
        _refuse(measure, "is empty", "Give at least one step.")
    for name in (name for name in arrays if name not in finals and len(arrays[name]) != steps):
        remedy = "Give each a row a step; the observation after an episode's last step goes in `final_observations`."
        _refuse(name, f"has {len(arrays[name]):,} rows, and `{measure}` has {steps:,}", remedy)
    terminated, truncated = (arrays.get(name, np.zeros(steps)).astype(bool) for name in ("terminated", "truncated"))
    truncated[-1] |= ~terminated[-1]
    episodes = np.count_nonzero(terminated | truncated)
    for name in (name for name in finals if name in arrays and len(arrays[name]) != episodes):
        remedy = "Give one for each episode, or leave it out."
        _refuse(name, f"has {len(arrays[name]):,} rows, and `terminated` and `truncated` end {episodes:,}", remedy)
    for name, leaf in actions.items():
        if isinstance(leaf, spaces.Box):
            _require(name, arrays[name], _within_bounds(arrays[name], leaf), f"is outside {leaf}", "Clip it.")
    return arrays | {"terminated": terminated, "truncated": truncated}


def outside_bounds(arrays: Arrays, facts: Facts) -> list[str]:
    """The observations that leave their Box. Environments do that too, so it is no reason to refuse them."""
    parts = {field("observations", address): leaf for address, leaf in leaves(facts.observation_space, "observation")}
    boxes = {name: leaf for name, leaf in parts.items() if isinstance(leaf, spaces.Box)}
    extremes = {name: np.stack([arrays[name].min(axis=0), arrays[name].max(axis=0)]) for name in boxes}
    return [name for name, box in boxes.items() if not _within_bounds(extremes[name], box).all()]


def check_allowed(choices: np.ndarray, mask: np.ndarray, facts: Facts, name: str) -> None:
    """Raise if a choice was made that its mask, which comes from the array `name`, forbids."""
    options = choices + np.cumsum([0, *facts.actions.sizes[:-1]])
    if not (allowed := np.take_along_axis(mask, options, axis=1).all(axis=1)).all():
        remedy = "A mask goes with the observation before the action, and is true where an option is allowed."
        _refuse(name, f"forbids the action in row {allowed.argmin():,}", remedy)


def _check_names(arrays: Arrays, needed: list[str], known: list[str]) -> None:
    unknown = [name for name in arrays if name not in known]
    for name in (name for name in needed if name not in arrays):
        others = f" They have {', '.join(f'`{other}`' for other in unknown[:8])}, which is not read." * bool(unknown)
        raise ConfigError(f"The demonstrations have no `{name}`.{others} These spaces need: {', '.join(needed)}.")
    for name in unknown:
        remedy = did_you_mean(name, known).strip() or f"Leave it out, or name it as one of: {', '.join(known)}."
        _refuse(name, "is not an array that these spaces have", remedy)


def _of_space(name: str, array: np.ndarray, leaf: Leaf) -> np.ndarray:
    """Axes of length 1 are forgiven, and so are whole numbers of a float type, as tables of logs have them."""
    shape = leaf.shape or ()
    if array.dtype.kind not in "biuf":
        _refuse(name, f"has the type {array.dtype}", "Store numbers.")
    if not array.ndim or [side for side in array.shape[1:] if side != 1] != [side for side in shape if side != 1]:
        _refuse(name, f"has the shape {array.shape}", f"Give it rows of the shape {shape}.")
    array, dtype = array.reshape(len(array), *shape), np.dtype(leaf.dtype)
    if array.dtype.kind == "f":
        _require(name, array, np.isfinite(array), "is not finite", "Mend that episode, or leave it out.")
        if dtype.kind != "f":
            _require(name, array, array == np.rint(array), "is not a whole number", f"Its space holds {dtype}.")
    if not isinstance(leaf, spaces.Box):
        sizes, starts = (numbers.reshape(shape) for numbers in categories(leaf))
        _require(name, array, (array >= starts) & (array < starts + sizes), f"is outside {leaf}", "Check the coding.")
    elif dtype.kind != "b" and array.dtype != dtype:
        limits = np.finfo(dtype.name) if dtype.kind == "f" else np.iinfo(dtype.name)
        fits = (array >= np.float64(limits.min)) & (array <= np.float64(limits.max))
        _require(name, array, fits, f"does not fit its space's type, {dtype}", "Check the units.")
    return array


def _within_bounds(array: np.ndarray, box: spaces.Box) -> np.ndarray:
    low, high = box.low.astype(float), box.high.astype(float)
    with np.errstate(over="ignore"):
        return (array >= low - _ROUNDING * (1 + abs(low))) & (array <= high + _ROUNDING * (1 + abs(high)))


def _require(name: str, array: np.ndarray, good: np.ndarray, problem: str, remedy: str) -> None:
    if not good.all():
        place = np.unravel_index(good.argmin(), good.shape)
        _refuse(name, f"holds {array[place]} in row {place[0]:,}, which {problem}", remedy)


def _refuse(name: str, problem: str, remedy: str) -> NoReturn:
    raise ConfigError(f"`{name}` of the demonstrations {problem}. {remedy}")
