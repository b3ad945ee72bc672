"""Makes tests/data/format1, and records how its agent acts: python tests/data/make_format1.py

Once format 1 is released the folder is frozen. If tests/test_format.py then fails, mend the reader, not the folder.
"""

import json
import os
import shutil
from pathlib import Path

import numpy as np

import surefoot

os.chdir(Path(__file__).parent)
shutil.rmtree("format1", ignore_errors=True)
run = surefoot.train(
    "Pendulum-v1",
    env_kwargs={"max_episode_steps": 20},
    out="format1",
    iterations=6,
    num_envs=4,
    rollout_steps=16,
    hidden=(16,),
    workers=0,
    backend="gymnasium",
    eval_every=64,
    score_episodes=4,
)
(run.path / ".lock").unlink(missing_ok=True)
observations = np.random.default_rng(0).normal(size=(8, 3)).round(3)
agent = surefoot.load(run.path)
recorded = {"observations": observations, "actions": agent.act(observations), "values": agent.value(observations)}
Path("format1.json").write_text(json.dumps({name: array.tolist() for name, array in recorded.items()}) + "\n")
