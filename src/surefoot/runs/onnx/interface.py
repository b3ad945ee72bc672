"""What an exported file asks of its caller: the names of its inputs and outputs, and the steps that it leaves out."""

import inspect
import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Any, Literal, Self

import gymnasium as gym

from surefoot.config.files import plain
from surefoot.envs.atari import Server
from surefoot.envs.source import Source, preprocessed, split_wrapper
from surefoot.envs.spaces import Address, label, leaves, to_json
from surefoot.envs.wrappers import OWN
from surefoot.policy.agent import Agent

Role = Literal["observation", "mask", "state", "action", "next_state"]
_ATARI = "Repeats each action for `skip` frames. A stack has its oldest frame first, and starts as zeros."


@dataclass(frozen=True)
class Port:
    """An input or an output. Its array has a batch axis, and then `shape`."""

    name: str
    role: Role
    address: Address  # the keys and positions that lead to it in the observation, the action or the state
    shape: tuple[int, ...]
    dtype: str

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype}[{', '.join(map(str, ('batch', *self.shape)))}]"


def _ports(role: Role, arrays: Iterable[tuple[Address, tuple[int, ...], str]]) -> list[Port]:
    arrays = list(arrays)
    names = [".".join(map(str, (role, *address))) for address, _, _ in arrays]
    if len(set(names)) < len(names):  # keys that hold dots
        names = [label(role, address) for address, _, _ in arrays]
    return [Port(name, role, *array) for name, array in zip(names, arrays, strict=True)]


def _space_ports(role: Role, space: gym.Space) -> list[Port]:
    parts = leaves(space, role)
    return _ports(role, ((at, tuple(map(int, leaf.shape or ())), str(leaf.dtype)) for at, leaf in parts))


@dataclass(frozen=True)
class Interface:
    """The inputs and outputs of an agent's file, and what its caller must still do."""

    inputs: list[Port]
    outputs: list[Port]
    instructions: list[str]

    @classmethod
    def of(cls, agent: Agent) -> Self:
        network, facts = agent.network, agent.facts
        state: list[tuple[Address, tuple[int, ...], str]] = []
        if network.history > 1:
            for name, (shape, dtype) in facts.observations.arrays.items():
                state.append((("history", name), (*shape[:-1], shape[-1] * network.history), dtype.name))
            state.append((("underway",), (), "bool"))  # so that zeros mean a new episode, and not a past of zeros
        if network.memory_size:
            state.append((("memory",), (network.memory_size,), "float32"))
        if network.action_repeat > 1:
            state.append((("hold", "left"), (), "int32"))
            parts = ("continuous", facts.actions.bounded, "float32"), ("choices", facts.actions.sizes, "int32")
            state += [(("hold", name), (len(numbers),), dtype) for name, numbers, dtype in parts if numbers]
        mask = [((), (sum(facts.actions.sizes),), "bool")] if facts.mask_source in ("info", "method") else []
        inputs = _space_ports("observation", facts.observation_space) + _ports("mask", mask) + _ports("state", state)
        outputs = _space_ports("action", facts.action_space) + _ports("next_state", state)
        return cls(inputs, outputs, _instructions(agent, bool(state)))

    def ports(self, role: Role) -> list[Port]:
        return [port for port in self.inputs + self.outputs if port.role == role]

    def metadata(self, agent: Agent) -> dict[str, str]:
        """The entries of the file's metadata, each as JSON."""
        entries = {
            "inputs": list(map(asdict, self.inputs)),
            "outputs": list(map(asdict, self.outputs)),
            "instructions": self.instructions,
            "environment": _environment(agent),
            "action_repeat": agent.network.action_repeat,
            "observation_space": to_json(agent.observation_space),
            "action_space": to_json(agent.action_space),
        }
        return {name: json.dumps(entry) for name, entry in entries.items()}

    def __str__(self) -> str:
        sections: dict[str, list[Any]] = {"Inputs": self.inputs, "Outputs": self.outputs, "To do": self.instructions}
        return "\n".join("\n  ".join([f"{title}:", *map(str, lines)]) for title, lines in sections.items() if lines)


def _environment(agent: Agent) -> dict[str, Any]:
    """The environment as `Agent.make_env` makes it, with the preprocessing that a game gets unasked."""
    env, kwargs, wrappers = agent.config.env, agent.config.env_kwargs, agent.config.wrappers
    if game := Source(env, kwargs, wrappers).game:
        kwargs, wrappers = preprocessed(game, kwargs, wrappers)
    return plain({"env": env, "env_kwargs": kwargs, "wrappers": wrappers})


def _call(name: str, keywords: Mapping[str, Any]) -> str:
    return f"{name}({', '.join(f'{key}={value!r}' for key, value in keywords.items())})"


def _wrapping(wrapper: Any) -> str:
    """The instruction to apply a wrapper. The caller may not have Surefoot's own, so those are described."""
    name, keywords = split_wrapper(wrapper)
    if name not in OWN:
        return f"Wrap it in {_call(name, keywords)}."
    parameters = inspect.signature(OWN[name]).parameters.values()
    defaults = {each.name: each.default for each in parameters if each.default not in (each.empty, None)}
    notes = [OWN[name].__doc__, *([_ATARI, Server.__doc__] if name == "Atari" else [])]
    text = f"Wrap it in surefoot.envs.wrappers.{_call(name, defaults | dict(keywords))}, or do the same:"
    return " ".join(" ".join([text, *filter(None, notes)]).split())


def _instructions(agent: Agent, has_state: bool) -> list[str]:
    environment, source, steps = _environment(agent), agent.facts.mask_source, []
    if environment["env_kwargs"] or environment["wrappers"]:
        steps.append(f"Make the environment as {_call(environment['env'], environment['env_kwargs'])}.")
        steps += map(_wrapping, environment["wrappers"])
    if source in ("info", "method"):
        origin = "info['action_mask']" if source == "info" else "the environment's action_masks()"
        counts = " + ".join(map(str, agent.facts.actions.sizes))
        steps.append(
            f"Pass {origin} as `mask`, flat: a flag for each of the {counts} options, true where it is allowed."
        )
    if (repeat := agent.network.action_repeat) > 1:
        steps.append(f"Run it at every step of the environment. It holds each action for {repeat} steps by itself.")
    if has_state:
        steps.append("Pass each `next_state` output back as the `state` input of the same name, at the next step.")
        steps.append("Set a row of every `state` input to zeros when its episode starts.")
    return steps
