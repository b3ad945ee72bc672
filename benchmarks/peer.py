"""Runs one job on a peer library, in the peers' own interpreter: `python peer.py JOB`, with JSON in and out.

The clock runs from the start of this file. Checking whether the policy has reached its target is not timed.
"""

import time

STARTED = time.perf_counter()

import importlib  # noqa: E402
import json  # noqa: E402
import os  # noqa: E402
import sys  # noqa: E402

import numpy as np  # noqa: E402
import tasks  # noqa: E402


def score(model, name, episodes):
    """The mean return of greedy episodes on fresh seeds."""
    envs = [tasks.make(name) for _ in range(episodes)]
    live = {index: env.reset(seed=10**6 + index)[0] for index, env in enumerate(envs)}
    batch, total = np.stack(list(live.values())), 0.0
    while live:
        actions = model.predict(batch, deterministic=True)[0]
        for index in list(live):
            batch[index], reward, terminated, truncated, _ = envs[index].step(actions[index])
            total += reward
            if terminated or truncated:
                del live[index]
    return total / episodes


def main(job):
    if job["threads"] == 1 and hasattr(os, "sched_setaffinity") and job["library"] == "sbx":
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # XLA sizes its thread pool by this
    import torch
    from stable_baselines3.common import env_util, vec_env

    torch.set_num_threads(job["threads"])
    vector = vec_env.SubprocVecEnv if job.get("subprocesses") else vec_env.DummyVecEnv
    if job.get("policy") == "CnnPolicy":
        games = env_util.make_atari_env(f"ale_py:{job['env']}", job["copies"], job["seed"], vec_env_cls=vector)
        env = vec_env.VecFrameStack(games, 4)
    else:
        named = {"name": job["env"]}
        env = env_util.make_vec_env(tasks.make, job["copies"], job["seed"], env_kwargs=named, vec_env_cls=vector)
    if job.get("normalize"):
        env = vec_env.VecNormalize(env, gamma=job["settings"]["gamma"])
    settings = dict(job["settings"])
    if job["library"] == "sbx":
        import flax.linen

        settings["policy_kwargs"] = {"net_arch": [64, 64], "activation_fn": flax.linen.tanh}
    algorithm = getattr(importlib.import_module(job["library"]), job["algorithm"])
    model = algorithm(job.get("policy", "MlpPolicy"), env, seed=job["seed"], device="cpu", **settings)

    stride = job.get("stride", model.n_steps * job["copies"])
    marks, untimed, reached = [], 0.0, False
    while model.num_timesteps < job["steps"] and not reached:
        model.learn(stride, reset_num_timesteps=False)
        now = time.perf_counter()
        marks.append((model.num_timesteps, now - STARTED - untimed))
        recent = [episode["r"] for episode in model.ep_info_buffer][-16:]
        if (target := job.get("target")) and recent and np.mean(recent) > 0:
            name = job.get("score_env", job["env"])
            reached = score(model, name, 10) >= 0.7 * target and score(model, name, 100) >= target
        untimed += time.perf_counter() - now
    env.close()
    (first_steps, first_seconds), (steps, seconds) = marks[0], marks[-1]
    rate = (steps - first_steps) / (seconds - first_seconds) if len(marks) > 1 else None
    print(json.dumps({"steps": steps, "seconds": seconds, "rate": rate, "reached": bool(reached)}))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
