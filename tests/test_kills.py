"""A quick round of benchmarks/kills.py."""

import runpy
from pathlib import Path


def test_killed_runs_resume_and_leave_nothing_behind(tmp_path):
    kills = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks" / "kills.py"))
    counts = kills["run_kills"](kills=3, seed=0, folder=tmp_path)
    assert counts["kills"] == counts["had saved"] == counts["resumed"] == 3
