"""Real Rays. Each scenario of ray_scenarios.py runs in a network namespace of its own."""

import importlib.util
import runpy
from pathlib import Path

import pytest

TESTS = Path(__file__).parent


@pytest.mark.parametrize("scenario", ["a_private_ray", "a_cluster_that_loses_a_node"])
def test_on_ray(scenario):
    sandbox = runpy.run_path(str(TESTS.parent / "benchmarks" / "sandbox.py"))
    if why := "Ray is not installed" if importlib.util.find_spec("ray") is None else sandbox["obstacle"]():
        pytest.skip(why)
    done = sandbox["run"](TESTS / "ray_scenarios.py", scenario, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
