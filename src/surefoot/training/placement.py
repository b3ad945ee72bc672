"""Where arrays lie: on one device, or across several that each work on a share."""

import contextlib
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

_AXIS = "shares"


@dataclass(frozen=True)
class Placement:
    """Puts arrays on `devices`, inside a compiled program or outside. With none, it leaves them where they are."""

    devices: tuple[Any, ...] = ()

    def as_default(self) -> contextlib.AbstractContextManager[object]:
        """A context in which programs are traced for these devices."""
        return jax.default_device(self.devices[0]) if self.devices else contextlib.nullcontext()

    def whole(self, tree: Any) -> Any:
        """`tree`, with all of it on each device."""
        return self.split(tree, None)

    def split(self, tree: Any, axis: int | None) -> Any:
        """`tree`, with an equal share of `axis` on each device. An array that does not divide evenly stays whole."""
        if not self.devices:
            return tree
        mesh = Mesh(np.array(self.devices), (_AXIS,))

        def put(array: Any) -> Any:
            spec = PartitionSpec()
            if axis is not None and len(self.devices) > 1 and array.shape[axis] % len(self.devices) == 0:
                spec = PartitionSpec(*[None] * axis, _AXIS)
            move: Any = jax.lax.with_sharding_constraint if isinstance(array, jax.core.Tracer) else jax.device_put
            return move(array, NamedSharding(mesh, spec))

        return jax.tree.map(put, tree)
