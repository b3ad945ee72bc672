"""One step of `Agent.act` as a graph. Each stage is a trace of the code that the Agent runs."""

from typing import Any

import jax
import numpy as np
from jax.extend.core import InconclusiveDimensionOperation

from surefoot.envs.observations import Observation
from surefoot.envs.spaces import Address, builder
from surefoot.policy.agent import Agent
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

    def observe(parts: list[Any], state: State) -> tuple[Observation, State]:
        seen = facts.observations.join(by_address(parts))
        next_state: State = {}
        if network.history > 1:
            underway, player = state["underway",], Player(network, 1)
            player.observation, player.memory = {name: state["history", name] for name in seen}, {}
            player.observe(seen, underway, ~underway)
            seen = player.observation
            next_state = {("history", name): stack for name, stack in seen.items()}
            next_state["underway",] = np.ones(1, bool)
        return Normalizer(agent.policy.observations)(seen), next_state

    def think(seen: Observation, memory: Any) -> tuple[Any, State]:
        rows, never = {name: array[None] for name, array in seen.items()}, np.zeros((1, 1), bool)
        tower = network.towers[0]  # the actor's
        before = {} if memory is None else {tower: memory[None]}
        outputs = network(weights, Inputs(rows, before, never, ~never), ("actor",))
        return outputs.actor[0], {("memory",): outputs.memory_after[tower][0]} if before else {}

    def decide(outputs: Any, parts: list[Any], masks: list[Any]) -> list[Any]:
        if facts.mask_source == "observation":
            observation = builder(facts.observation_space)(by_address(parts), 0)
            masks = [facts.actions.flatten_mask(observation["action_mask"])]
        continuous, choices = network.head.mode(outputs, *masks)
        arrays = facts.actions.decode(network.head.squash(continuous), choices)
        return [arrays[port.address] for port in action_ports]

    state = {port.address: inputs[port.name] for port in interface.ports("state")}
    seen, next_history = trace_numpy(graph, observe, given("observation"), state)
    try:
        outputs, next_memory = trace(graph, think, seen, state.get(("memory",)))
    except (TypeError, InconclusiveDimensionOperation) as error:
        raise Unsupported(f"an operation that needs a batch of a fixed size, as jax.debug's do ({error})") from error
    actions = trace_numpy(graph, decide, outputs, given("observation"), given("mask"))
    next_state = [(next_history | next_memory)[port.address] for port in interface.ports("next_state")]
    return {port.name: value for port, value in zip(interface.outputs, actions + next_state, strict=True)}
