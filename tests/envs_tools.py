"""Driving batches of environments, with and without a policy."""

import contextlib
import copy
import itertools
import math

from helpers import TINY

from surefoot.config import defaults
from surefoot.envs.fleet import Fleet
from surefoot.envs.source import Source
from surefoot.policy.agent import Agent
from surefoot.policy.network import Network
from surefoot.training.collect import Collector
from surefoot.training.learner import Learner


@contextlib.contextmanager
def open_batch(env, copies=4, workers=0, **guards):
    with Fleet(Source(env), copies, workers, **guards) as fleet:
        yield fleet.open(range(copies))


def walk(batch, advances=30):
    """The buffers after each advance of a random walk."""
    return [copy.deepcopy(vars(batch.buffers)) for _ in itertools.islice(batch.random_walk(seed=1), advances)]


def untrained(facts, **settings):
    """The settings, network and first policy of a tiny run."""
    config = defaults.resolve(TINY | settings, facts)
    network = Network.create(config, facts)
    return config, network, Learner(config, network).initial_state().policy


def untrained_agent(facts, **settings):
    config, _, policy = untrained(facts, **settings)
    return Agent(config, facts, policy._replace(values=None))  # statistics of no returns would make every value 0


def collect(batch, rollouts=1, limit=math.inf, **settings):
    """What the collector returns for each of the first rollouts of an untrained policy."""
    config, network, policy = untrained(batch.facts, **settings)
    collector, results = Collector(batch, network, config), []
    for iteration in range(rollouts):
        results.append(collector.collect(policy, iteration, results[-1][2] if results else 0, limit))
    return results
