"""One run of Rejax's PPO on gymnax's CartPole, for devices.py. It takes a job as JSON, and prints a line of JSON."""

import json
import os
import sys
import time

import jax
from rejax import PPO


def steps_per_second(job):
    """Of one compiled call that trains for the whole budget, with no evaluation."""
    settings = job["settings"] | {"total_timesteps": job["steps"], "eval_freq": job["steps"]}
    algorithm = PPO.create(env="CartPole-v1", skip_initial_evaluation=True, **settings)
    algorithm = algorithm.replace(eval_callback=lambda *_: ())
    key = jax.random.PRNGKey(job["seed"])
    train = jax.jit(algorithm.train).lower(key).compile()
    started = time.perf_counter()
    state, _ = jax.block_until_ready(train(key))
    return {"rate": int(state.global_step) / (time.perf_counter() - started)}


def time_to_target(job):
    """Rejax cannot stop early, so the process ends from inside the first of its evaluations that reaches the target."""
    algorithm = PPO.create(env="CartPole-v1", skip_initial_evaluation=True, **job["settings"])
    evaluate = algorithm.eval_callback

    def judge(steps, mean):
        if mean >= job["target"]:
            print(json.dumps({"solved": True, "steps": int(steps), "ended": time.time()}), flush=True)
            os._exit(0)

    def callback(algorithm, state, key):
        jax.debug.callback(judge, state.global_step, evaluate(algorithm, state, key)[1].mean())
        return ()

    state, _ = jax.jit(algorithm.replace(eval_callback=callback).train)(jax.random.PRNGKey(job["seed"]))
    steps = int(state.global_step)
    jax.effects_barrier()
    return {"solved": False, "steps": steps, "ended": time.time()}


if __name__ == "__main__":
    job = json.loads(sys.argv[1])
    print(json.dumps(time_to_target(job) if "target" in job else steps_per_second(job)))
