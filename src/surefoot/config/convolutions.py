"""What the `convolutions` setting means: the layers that an image goes through."""

import math
import re
from typing import Any, NamedTuple

from surefoot.errors import ConfigError

_NATURE = "32:8:4,64:4:2,64:3:1"  # Mnih et al., 2015
_LEAST_SIDE = 40  # to which the default shrinks an image
_MOST_POSITIONS = 64


class Convolution(NamedTuple):
    """One layer, with a square kernel."""

    channels: int
    kernel: int
    stride: int
    padded: bool = False  # below and to the right, so that no pixel is left out

    def positions(self, side: int) -> int:
        """How many places the kernel takes along a side of this length."""
        steps = (side - self.kernel) / self.stride
        return int(-(-max(steps, 0) // 1) if self.padded else steps // 1) + 1


def canonical(value: Any) -> str:
    """A name, or layers given as text or as lists of three numbers, in the form that a run stores."""
    if value in ("fast", "nature"):
        return str(value)
    layers = isinstance(value, list | tuple) and ",".join(
        ":".join(map(str, layer)) if isinstance(layer, list | tuple) else str(layer) for layer in value
    )
    text = ",".join(str(layers or value).replace(",", " ").split())
    if not re.fullmatch(r"([1-9]\d{0,3}(:[1-9]\d?){2},){1,32}", f"{text},"):
        raise ValueError(f"it must be fast, nature, or channels:kernel:stride for each layer, as in {_NATURE}")
    return text


class Stack(NamedTuple):
    """An image is shrunk by a whole `factor`, and then goes through the `layers`."""

    factor: int
    layers: tuple[Convolution, ...]

    def output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """Height, width and channels at the end."""
        shape = (shape[0] // self.factor, shape[1] // self.factor, shape[2])
        for layer in self.layers:
            shape = (layer.positions(shape[0]), layer.positions(shape[1]), layer.channels)
        return shape


def stack_for(setting: str, shape: tuple[int, ...]) -> Stack:
    """The stack for images of this height, width and number of channels."""
    if setting == "fast":
        return _fast(shape)
    text = _NATURE if setting == "nature" else setting
    stack = Stack(1, tuple(Convolution(*map(int, layer.split(":"))) for layer in text.split(",")))  # type: ignore[arg-type]
    if min(stack.output_shape(shape)) < 1:
        raise ConfigError(
            f"Images of {shape[0]} × {shape[1]} are too small for convolutions={setting}. Use smaller kernels and"
            " strides, or convolutions=fast."
        )
    return stack


def _fast(shape: tuple[int, ...]) -> Stack:
    """Reading pixels is most of the cost on a CPU, so the image is shrunk and the first kernels do not overlap."""
    factor = min(max(min(shape[:2]) // _LEAST_SIDE, 1), 16)
    side = 4 if (least := min(shape[:2]) // factor) > 48 else 3 if least > 28 else 2
    stack = Stack(factor, (Convolution(16, side, side, padded=True), Convolution(32, 2, 2, padded=True)))
    while math.prod(stack.output_shape(shape)[:2]) > _MOST_POSITIONS:
        stack = Stack(factor, (*stack.layers, Convolution(64, 2, 2, padded=True)))
    return stack
