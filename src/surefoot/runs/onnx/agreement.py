"""Checking, before a file is written, that onnxruntime acts as the Agent does."""

import importlib
from typing import Any

import numpy as np
from gymnasium import spaces

from surefoot.envs.actions import box_range
from surefoot.envs.spaces import Address, Leaf, builder, leaves, pick
from surefoot.errors import RunError
from surefoot.policy.agent import Agent
from surefoot.runs.onnx.interface import Interface

COPIES, STEPS = 16, 4
_TOLERANCE = 1e-4  # of a continuous action, whose range counts as ±1
_TIES = 0.02  # the share of whole numbers that may differ, since rounding errors decide between near equals
_REMEDY = "Nothing was written. Act with surefoot.load instead; if the run has no encoder of yours, report this fault."


def check_agreement(content: bytes, agent: Agent, interface: Interface) -> int:
    """Play made-up episodes with a new `agent` and with the file, and raise if their actions differ.

    Returns how many observations were compared, which is 0 if onnxruntime is not installed.
    """
    try:
        runtime = importlib.import_module("onnxruntime")
    except ImportError:
        return 0
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    rng, nest = np.random.default_rng(0), builder(agent.observation_space)
    state = {port.name: np.zeros((COPIES, *port.shape), port.dtype) for port in interface.ports("state")}
    expected, found = [], []
    try:
        session = runtime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # its errors have no common base
        raise RunError(f"onnxruntime cannot load the exported policy: {error}\n{_REMEDY}") from error
    for _ in range(steps := STEPS * agent.network.action_repeat):
        parts = _observations(agent, rng)
        feed = {port.name: parts[port.address] for port in interface.ports("observation")}
        feed |= {port.name: _masks(agent, rng) for port in interface.ports("mask")}
        expected.append(agent.act(nest(parts, slice(None)), mask=feed.get("mask")))
        found.append(dict(zip(interface.outputs, session.run(None, feed | state), strict=True)))
        agent.reset(ended := rng.random(COPIES) < 0.25)
        for name, port in zip(state, interface.ports("next_state"), strict=True):
            state[name] = found[-1][port].copy()
            state[name][ended] = 0
    for port in interface.ports("action"):
        ours, theirs = np.array([pick(each, port.address) for each in expected]), np.array([f[port] for f in found])
        if not _agree(ours, theirs, pick(agent.action_space, port.address)):
            raise RunError(f"In onnxruntime, the exported policy's `{port.name}` is not the agent's. {_REMEDY}")
    return COPIES * steps


def _agree(ours: np.ndarray, theirs: np.ndarray, leaf: Leaf) -> bool:
    scale: Any = 0
    if isinstance(leaf, spaces.Box):
        center, radius, _ = box_range(leaf)
        scale = np.maximum(radius, np.abs(ours - center))
    if ours.dtype.kind == "f":
        return np.allclose(theirs, ours, rtol=np.finfo(ours.dtype).eps, atol=_TOLERANCE * scale)
    return (~np.isclose(theirs, ours, rtol=0, atol=_TOLERANCE * scale)).sum() <= _TIES * ours.size


def _observations(agent: Agent, rng: np.random.Generator) -> dict[Address, np.ndarray]:
    """A batch of each part of an observation. Numbers lie where they did in training, so that few are clipped."""
    layout, moments = agent.facts.observations, agent.policy.observations
    flat = layout.empty(COPIES)
    for name, array in flat.items():
        if name == "categories":
            array[...] = layout.starts + rng.integers(layout.sizes, size=array.shape)
        elif name == "numbers":
            noise, latest = rng.standard_normal(array.shape), slice(-array.shape[1], None)
            array[...] = noise if moments is None else moments.mean[latest] + moments.deviation[latest] * noise
        else:
            pixels = layout.image_lows[name] + rng.random(array.shape) * layout.image_ranges[name]
            array[...] = pixels.round() if array.dtype.kind == "u" else pixels
    views, parts = dict(layout.views(flat)), {}
    for address, leaf in leaves(layout.space, "observation"):
        part = views.get(address, np.zeros((COPIES, *(leaf.shape or ()))))
        if isinstance(leaf, spaces.Box | spaces.MultiBinary):
            part = np.clip(part, getattr(leaf, "low", 0), getattr(leaf, "high", 1))
        parts[address] = (part if np.dtype(leaf.dtype).kind == "f" else np.rint(part)).astype(leaf.dtype, order="C")
    if agent.facts.mask_source == "observation":
        _make_masks_possible(agent, parts, rng)
    return parts


def _make_masks_possible(agent: Agent, parts: dict[Address, np.ndarray], rng: np.random.Generator) -> None:
    """Draw the observations' masks anew, with all ones in a row that would leave some choice no option."""
    masks = [part for address, part in parts.items() if address[0] == "action_mask"]
    nest, actions = builder(agent.observation_space), agent.facts.actions
    for mask in masks:
        mask[...] = rng.random(mask.shape) < 0.7
    for row in range(COPIES):
        if actions.mask_fault(actions.flatten_mask(nest(parts, row)["action_mask"])):
            for mask in masks:
                mask[row] = 1


def _masks(agent: Agent, rng: np.random.Generator) -> np.ndarray:
    """Flat masks that allow a random half of each choice's options."""
    halves = [np.tile(np.arange(size) % 2 == 0, (COPIES, 1)) for size in agent.facts.actions.sizes]
    return np.concatenate([rng.permuted(half, axis=1) for half in halves], axis=1)
