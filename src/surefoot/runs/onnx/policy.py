"""One step of `Agent.act` as a graph. Each stage is a trace of the code that the Agent runs."""

from typing import Any

import jax
import numpy as np
from jax.extend.core import InconclusiveDimensionOperation

from surefoot.envs.observations import Observation
from surefoot.envs.spaces import Address, builder
from surefoot.policy.agent import Agent
from surefoot.policy.holding import goes_on
from surefoot.policy.network import Inputs
from surefoot.policy.player import Normalizer, Player
from surefoot.runs.onnx.graph import Graph, Unsupported, Value
from surefoot.runs.onnx.interface import Interface, Role
from surefoot.runs.onnx.tracing import trace, trace_numpy

State = dict[Address, Any]


def add_policy(graph: Graph, agent: Agent, interface: Interface) -> dict[str, Value]:
    """Give `graph` the inputs of `interface`, and return its outputs by name."""
    network, facts, weights = agent.network, agent.facts, jax.device_put(agent.policy.weights)
    inputs = {port.name: graph.input(port.name, port.shape, port.dtype) for port in interface.inputs}
    observation_ports, action_ports = interface.ports("observation"), interface.ports("action")

    def given(role: Role) -> list[Value]:
        return [inputs[port.name] for port in interface.ports(role)]

    def by_address(parts: list[Any]) -> dict[Address, Any]:
        return {port.address: part for port, part in zip(observation_ports, parts, strict=True)}

    def observe(parts: list[Any], masks: list[Any], state: State) -> tuple[Observation, State, Any, Any]:
        """The network's inputs, the history, the flat mask, and whether a hold goes on. The last two may be None."""
        seen, mask, held = facts.observations.join(by_address(parts)), next(iter(masks), None), None
        if facts.mask_source == "observation":
            mask = facts.actions.flatten_mask(builder(facts.observation_space)(by_address(parts), 0)["action_mask"])
        if network.action_repeat > 1:
            held = goes_on(network.head, state["hold", "left"], state.get(("hold", "choices")), mask)
        next_state: State = {}
        if network.history > 1:
            underway, player = state["underway",], Player(network, 1)
            player.observation, player.memory = {name: state["history", name] for name in seen}, {}
            player.observe(seen, underway if held is None else ~held, ~underway)
            seen = player.observation
            next_state = {("history", name): stack for name, stack in seen.items()}
            next_state["underway",] = np.ones(1, bool)
        return Normalizer(agent.policy.observations)(seen), next_state, mask, held

    def think(seen: Observation, memory: Any) -> tuple[Any, State]:
        rows, never = {name: array[None] for name, array in seen.items()}, np.zeros((1, 1), bool)
        tower = network.towers[0]  # the actor's
        before = {} if memory is None else {tower: memory[None]}
        outputs = network(weights, Inputs(rows, before, never, ~never), ("actor",))
        return outputs.actor[0], {("memory",): outputs.memory_after[tower][0]} if before else {}

    def decide(outputs: Any, memory: State, mask: Any, held: Any, state: State) -> tuple[list[Any], State]:
        continuous, choices = network.head.mode(outputs, mask)
        after = memory
        if held is not None:
            fresh = memory | {("hold", "continuous"): continuous, ("hold", "choices"): choices.astype(np.int32)}
            after = {at: np.where(held[:, None], state[at], new) for at, new in fresh.items() if at in state}
            after["hold", "left"] = np.where(held, state["hold", "left"], np.int32(network.action_repeat)) - 1
            continuous, choices = after.get(("hold", "continuous"), continuous), after.get(("hold", "choices"), choices)
        arrays = facts.actions.decode(network.head.squash(continuous), choices)
        return [arrays[port.address] for port in action_ports], after

    state = {port.address: inputs[port.name] for port in interface.ports("state")}
    seen, next_history, mask, held = trace_numpy(graph, observe, given("observation"), given("mask"), state)
    try:
        outputs, next_memory = trace(graph, think, seen, state.get(("memory",)))
    except (TypeError, InconclusiveDimensionOperation) as error:
        raise Unsupported(f"an operation that needs a batch of a fixed size, as jax.debug's do ({error})") from error
    actions, after = trace_numpy(graph, decide, outputs, next_memory, mask, held, state)
    next_state = [(next_history | after)[port.address] for port in interface.ports("next_state")]
    return {port.name: value for port, value in zip(interface.outputs, actions + next_state, strict=True)}
