"""Walking nested Gymnasium spaces, and storing them as JSON."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from surefoot.errors import EnvError

Address = tuple[str | int, ...]
Leaf = spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary


def leaves(space: spaces.Space, role: str, address: Address = ()) -> Iterator[tuple[Address, Leaf]]:
    """The array spaces inside `space`, with keys sorted so that their order never matters."""
    if isinstance(space, spaces.Dict):
        for key in sorted(space.spaces, key=str):
            yield from leaves(space[key], role, (*address, key))
    elif isinstance(space, spaces.Tuple):
        for position, part in enumerate(space.spaces):
            yield from leaves(part, role, (*address, position))
    elif isinstance(space, Leaf):
        yield address, space
    else:
        raise EnvError(
            f"{label(role, address)} is a {type(space).__module__}.{type(space).__name__} space, which cannot be"
            " trained on. Wrap the environment to give it a fixed size: Gymnasium's Box, Discrete, MultiDiscrete or"
            " MultiBinary, nested in Dict and Tuple as you like."
        )


def label(role: str, address: Address) -> str:
    """How messages name a part of an observation or action: `observation['arm'][0]`."""
    return role + "".join(f"[{key!r}]" for key in address)


def pick(value: Any, address: Address) -> Any:
    """The part of a nested value at `address`."""
    for key in address:
        value = value[key]
    return value


def builder(space: spaces.Space, address: Address = ()) -> Callable[[dict[Address, Any], Any], Any]:
    """A function that nests row `index` of each leaf's array as `space` does."""
    if isinstance(space, spaces.Dict):
        named = {key: builder(part, (*address, key)) for key, part in space.spaces.items()}
        return lambda arrays, index: {key: build(arrays, index) for key, build in named.items()}
    if isinstance(space, spaces.Tuple):
        ordered = [builder(part, (*address, position)) for position, part in enumerate(space.spaces)]
        return lambda arrays, index: tuple(build(arrays, index) for build in ordered)
    if isinstance(space, spaces.Discrete) or space.shape:
        return lambda arrays, index: arrays[address][index]
    return lambda arrays, index: arrays[address][index, ...]  # an array with no axes, where an index gives a scalar


def categories(space: spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary) -> tuple[np.ndarray, np.ndarray]:
    """For each component of a discrete space, how many values it has and the first of them."""
    if isinstance(space, spaces.MultiBinary):
        return np.full(space.shape, 2).ravel(), np.zeros(space.shape, np.int64).ravel()
    sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return np.ravel(sizes).astype(np.int64), np.ravel(space.start).astype(np.int64)


def to_json(space: spaces.Space) -> dict[str, Any]:
    """A description from which `from_json` makes an equal space."""
    if isinstance(space, spaces.Dict):
        return {"type": "Dict", "parts": [[key, to_json(space[key])] for key in sorted(space.spaces, key=str)]}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "parts": [to_json(part) for part in space.spaces]}
    assert isinstance(space, Leaf)
    common = {"shape": [int(side) for side in space.shape or ()], "dtype": str(space.dtype)}
    if isinstance(space, spaces.Box):
        return {"type": "Box", **common, "low": _bound(space.low), "high": _bound(space.high)}
    if isinstance(space, spaces.MultiBinary):
        return {"type": "MultiBinary", **common, "n": np.asarray(space.n).tolist()}  # 3 and [3] are not equal
    sizes, starts = categories(space)
    kind = "Discrete" if isinstance(space, spaces.Discrete) else "MultiDiscrete"
    return {"type": kind, **common, "sizes": sizes.tolist(), "starts": starts.tolist()}


def _bound(bound: np.ndarray) -> list[Any]:
    flat = bound.ravel()
    values = (flat[:1] if (flat == flat[:1]).all() else flat).tolist()
    return [str(value) if value in (np.inf, -np.inf) else value for value in values]  # JSON has no infinity


def from_json(data: dict[str, Any]) -> spaces.Space:
    """The space that `to_json` described."""
    if data["type"] == "Dict":
        return spaces.Dict([(key, from_json(part)) for key, part in data["parts"]])
    if data["type"] == "Tuple":
        return spaces.Tuple([from_json(part) for part in data["parts"]])
    shape, dtype = tuple(data["shape"]), np.dtype(data["dtype"]).type
    if data["type"] == "Box":
        low, high = (
            np.resize(np.array([dtype(value) for value in data[end]], dtype), shape) for end in ("low", "high")
        )
        return spaces.Box(low, high, shape, dtype)
    if data["type"] == "MultiBinary":
        return spaces.MultiBinary(data["n"])
    if data["type"] == "Discrete":
        other_dtype: dict[str, Any] = {} if dtype is np.int64 else {"dtype": dtype}  # Gymnasium 1.2.0 has only int64
        return spaces.Discrete(data["sizes"][0], start=data["starts"][0], **other_dtype)
    return spaces.MultiDiscrete(np.reshape(data["sizes"], shape), dtype, start=np.reshape(data["starts"], shape))
