"""Surefoot beside Stable-Baselines3, sb3-contrib and SBX. Prints the tables of docs/benchmarks.md.

    python benchmarks/run.py [SECTION ...] [--peers PYTHON]

The peers are installed into benchmarks/.venv-peers unless --peers names an interpreter that has them. Run nothing
else meanwhile. Each run is reported on standard error as it ends.
"""

import argparse
import shutil
import time
from pathlib import Path
from statistics import median

import numpy as np
import tasks
from harness import HERE, Bench, fresh_score, install, note, row, with_box2d

import surefoot
from surefoot.machine import usable_cores

SEEDS, PEER_SEEDS = (101, 102, 103, 104, 105), (101, 102, 103)
WALKER_SEEDS = (201, 202, 203, 204, 205)  # the others had a part in choosing the aids for continuous actions
PONG_SEEDS = (201, 202, 203)  # likewise, for the defaults on images
LANDER, WALKER, PONG = "LunarLander-v3", "BipedalWalker-v3", "PongNoFrameskip-v4"
SB3, CONTRIB = "stable_baselines3", "sb3_contrib"
ZOO_LANDER = {"n_steps": 1024, "batch_size": 64, "n_epochs": 4, "gamma": 0.999, "gae_lambda": 0.98, "ent_coef": 0.01}
ZOO_WALKER = {"n_steps": 2048, "batch_size": 64, "n_epochs": 10, "gamma": 0.999, "gae_lambda": 0.95, "clip_range": 0.18}
UNSCORED = {"eval_every": 0, "score_episodes": 0, "backend": "gymnasium"}

# Stable-Baselines3's own network and update, in our settings. Only those that differ from our defaults matter.
LIKE_SB3 = UNSCORED | {
    "optimizer": "adam",
    "activation": "tanh",
    "layer_norm": "none",
    "average_weights": 0,
    "reward_floor": None,
    "noise_persistence": 0,
    "spread_starts": False,
    "weight_decay": 0,
    "normalize_observations": False,
    "normalize_values": False,
    "learning_rate": 3e-4,
    "gamma": 0.99,
    "gae_lambda": 0.95,
    "entropy": 0,
}
LIKE_SB3_PPO = LIKE_SB3 | {"update": "joint", "standardize": "minibatch", "adam_epsilon": 1e-5, "minibatch_size": 64}


def listed(values, form=".1f"):
    return ", ".join(f"{value:{form}}" for value in values)


def solve(bench, env, threshold, seeds=SEEDS, score_env=None, **options):
    """Train on each seed, and check each agent on 100 fresh episodes. Returns the median seconds, and the story."""
    runs, scores = [], []
    for seed in seeds:
        runs.append(trained := bench.train(env, seed=seed, **options))
        scores.append(fresh_score(trained.run.agent, score_env or env))
        note(f"{env} {options} seed {seed}: {trained.seconds:.1f} s, {trained.run.steps} steps, {scores[-1]:.1f}")
    seconds, solved = [trained.seconds for trained in runs], sum(score >= threshold for score in scores)
    steps = listed([trained.run.steps / 1000 for trained in runs], ".0f")
    story = f"**{median(seconds):.1f} s** ({listed(seconds)}); {steps} thousand steps; scores {listed(scores, '.4g')}"
    return median(seconds), f"{story}; {solved} of {len(runs)} solved"


def peer_solve(bench, *job, **more):
    results = [bench.peer(*job, seed=seed, **more) for seed in PEER_SEEDS]
    each = ", ".join(f"{'' if result['reached'] else 'over '}{result['seconds']:.0f}" for result in results)
    return (seconds := median(result["seconds"] for result in results)), f"{seconds:.0f} s ({each})"


def rates(work, ours, peers):
    theirs = "; ".join(f"{name} {rate:,.0f}" for name, rate in peers.items())
    row(work, f"**{ours:,.0f}** steps/s", theirs, f"{ours / max(peers.values()):.1f}×")


def lander(bench):
    """Steps/s on the peers' own settings, and time to a solved LunarLander beside the faster of them."""
    libraries = {"SBX": "sbx", "SB3": SB3}
    best = {name: bench.fastest_peer(lib, "PPO", LANDER, 16, 3 * 16384, ZOO_LANDER) for name, lib in libraries.items()}
    zoo = {"num_envs": 16, "rollout_steps": 1024, "epochs": 4, "gamma": 0.999, "gae_lambda": 0.98, "entropy": 0.01}
    ours = median(bench.train(LANDER, iterations=3, seed=seed, **LIKE_SB3_PPO | zoo).rate for seed in SEEDS)
    rates("LunarLander on Gymnasium, the peers' network and settings", ours, {name: best[name][0] for name in best})

    name = max(best, key=best.get)
    job = (libraries[name], "PPO", LANDER, 16, 10**6, ZOO_LANDER)
    fastest, story = peer_solve(bench, *job, threads=best[name][1], target=200)
    peers = f"{name} {story}"
    bare = with_box2d(install(bench.folder / "bare", HERE.parent))
    bench.train(LANDER)  # fills the cache
    bench.train(LANDER, backend="gymnasium")
    for work, options in {
        "LunarLander to 200": {},
        "the same, `--backend gymnasium`": {"backend": "gymnasium"},
        "the same, cold cache": {"cold": True},
        "the same, cold cache and no EnvPool: a first run": {"cold": True, "python": bare},
    }.items():
        seconds, story = solve(bench, LANDER, 200, **options)
        row(work, story, peers, f"{fastest / seconds:.1f}×")
        peers = "as above"


def walker(bench):
    """Time to a solved BipedalWalker, against the time of Zoo's 5M steps at SBX's measured rate."""
    rate, _ = bench.fastest_peer("sbx", "PPO", WALKER, 32, 2 * 65536, ZOO_WALKER, normalize=True)
    cold, warm = (bench.train(WALKER, iterations=2, eval_episodes=1, score_episodes=0).seconds for _ in range(2))
    seconds, story = solve(bench, WALKER, 300, WALKER_SEEDS)
    peer = f"SBX {5e6 / rate:,.0f} s for 5M steps at {rate:,.0f} steps/s"
    row("BipedalWalker to 300", f"{story}; a cold cache adds {cold - warm:.1f} s", peer, f"{5e6 / rate / seconds:.0f}×")


def limits(bench):
    """A costly simulator against what the cores could step, and memory."""
    env, started = tasks.busy(), time.perf_counter()
    env.reset(seed=0)
    for step in range(2000):
        if any(env.step(step % 2)[2:4]):
            env.reset()
    limit = usable_cores() * 2000 / (time.perf_counter() - started)
    ours = bench.train("busy", steps=25_000, **UNSCORED).rate
    row("1 ms of CPU a step", f"**{ours:,.0f}** steps/s", f"the cores alone {limit:,.0f}", f"{ours / limit:.0%}")
    bench.train(LANDER, iterations=2)
    short = bench.train(LANDER, watch_memory=True)
    # A target that is out of reach keeps the short run's settings, so that nothing new is compiled.
    long = bench.train(LANDER, target=1000, steps=10 * short.run.steps, watch_memory=True)
    story = "; ".join(f"**{each.peak_bytes / 1e6:.0f} MB** over {each.run.steps:,} steps" for each in (short, long))
    row("peak memory on LunarLander, all processes' RSS", story, "", "")


def family(bench):
    """A2C and TRPO on LunarLander, on the peers' default settings."""
    a2c = {"algorithm": "a2c", "num_envs": 16, "rollout_steps": 5, "gae_lambda": 1, "learning_rate": 7e-4}
    a2c |= {"update": "joint", "standardize": "none", "adam_epsilon": 1e-5}
    theirs, _ = bench.fastest_peer(SB3, "A2C", LANDER, 16, 40_000, {"use_rms_prop": False}, stride=4000)
    ours = median(bench.train(LANDER, steps=40_000, seed=seed, **LIKE_SB3 | a2c).rate for seed in SEEDS)
    rates("A2C on LunarLander, 16 × 5", ours, {"SB3": theirs})
    trpo = {"algorithm": "trpo", "num_envs": 16, "rollout_steps": 512, "learning_rate": 1e-3, "cg_iterations": 15}
    trpo |= {"epochs": 10, "minibatch_size": 128, "max_grad_norm": None}
    theirs, _ = bench.fastest_peer(CONTRIB, "TRPO", LANDER, 16, 5 * 8192, {"n_steps": 512})
    ours = median(bench.train(LANDER, iterations=5, seed=seed, **LIKE_SB3 | trpo).rate for seed in SEEDS)
    rates("TRPO on LunarLander, 16 × 512", ours, {"sb3-contrib": theirs})


def own(bench):
    """What users' own environments bring: masks, memory, nested observations."""
    ppo = LIKE_SB3_PPO | {"num_envs": 16, "rollout_steps": 128, "epochs": 10}
    theirs, _ = bench.fastest_peer(CONTRIB, "MaskablePPO", "taxi", 16, 5 * 2048, {"n_steps": 128})
    rates("masked Taxi, MaskablePPO's settings", bench.train("taxi", iterations=5, **ppo).rate, {"MaskablePPO": theirs})
    lstm = {"n_steps": 128, "batch_size": 256, "policy_kwargs": {"lstm_hidden_size": 64}}
    theirs, _ = bench.fastest_peer(
        CONTRIB, "RecurrentPPO", "hidden_velocities", 16, 4 * 2048, lstm, policy="MlpLstmPolicy"
    )
    ours = bench.train("hidden_velocities", iterations=4, **ppo | {"memory": "gru", "minibatch_size": 256}).rate
    rates("CartPole with hidden velocities, 64 units of memory", ours, {"RecurrentPPO": theirs})
    for work, env, target, options in [
        ("masked Taxi to 7", "taxi", 7, {}),
        ("CartPole with hidden velocities to 475, `--memory gru`", "hidden_velocities", 475, {"memory": "gru"}),
    ]:
        bench.train(env, iterations=2, **options)
        row(work, solve(bench, env, target, PEER_SEEDS, target=target, **options)[1], "", "")
    box, parts = (
        median(bench.train("Parts", env_kwargs={"as_dict": as_dict}, steps=100_000, **UNSCORED).rate for _ in range(3))
        for as_dict in (False, True)
    )
    story = f"**{parts:,.0f}** steps/s", f"one Box {box:,.0f}", f"{box / parts - 1:+.0%} time"
    row("a Dict of six parts, on an environment that costs nothing", *story)


def scarce(bench):
    """Four copies of a CartPole that waits 5 ms a step."""
    job = {"subprocesses": True, "target": 475, "score_env": "CartPole-v1"}
    theirs, peer = peer_solve(bench, SB3, "PPO", "waiting", 4, 200_000, {}, **job)
    bench.train("CartPole-v1", num_envs=4, backend="gymnasium", iterations=2)
    seconds = []
    for seed in PEER_SEEDS:  # waiting changes no result, so the same seed with no waiting says when to stop
        steps = _steps_to_reach(bench, seed, 475)
        trained = bench.train("waiting", num_envs=4, seed=seed, steps=steps, **UNSCORED)
        seconds.append(trained.seconds)
        score = fresh_score(trained.run.agent, "CartPole-v1")
        note(f"waiting, seed {seed}: {steps} steps, {trained.seconds:.1f} s, {score:.1f}")
    story = f"**{median(seconds):.1f} s** ({listed(seconds)})"
    row(
        "four copies that wait 5 ms: a policy that scores 475", story, f"SB3 {peer}", f"{theirs / median(seconds):.1f}×"
    )
    whole, story = solve(bench, "waiting", 475, PEER_SEEDS, score_env="CartPole-v1", num_envs=4)
    row("the same, confirmed and scored on those four copies", story, "as above, unconfirmed", f"{theirs / whole:.1f}×")


def _steps_to_reach(bench, seed, target):
    """The steps after which the policy first scores `target`, checked as the peer's is."""
    out = bench.folder / f"reach-{seed}"

    def check(iteration):
        agent = surefoot.load(out, checkpoint="latest")
        if fresh_score(agent, "CartPole-v1", 10) >= 0.7 * target and fresh_score(agent, "CartPole-v1") >= target:
            iteration.stop()

    settings = UNSCORED | {"num_envs": 4, "seed": seed, "checkpoint_seconds": 0, "steps": 200_000}
    return surefoot.train("CartPole-v1", out=out, callback=check, quiet=True, **settings).steps


def _sb3_on_pong(bench):
    zoo = {
        "n_steps": 128,
        "batch_size": 256,
        "n_epochs": 4,
        "learning_rate": 2.5e-4,
        "clip_range": 0.1,
        "ent_coef": 0.01,
    }
    return bench.peer(SB3, "PPO", PONG, 8, 4 * 1024, zoo, threads=usable_cores(), policy="CnnPolicy")["rate"]


def nature(bench):
    """Steps/s with the Nature CNN on Zoo's Atari settings."""
    zoo = {"num_envs": 8, "rollout_steps": 128, "minibatch_size": 256, "epochs": 4, "learning_rate": 2.5e-4}
    zoo |= {
        "clip": 0.1,
        "entropy": 0.01,
        "convolutions": "nature",
        "hidden": 512,
        "activation": "relu",
        "backend": "ale",
    }
    ours = bench.train(PONG, iterations=4, **LIKE_SB3_PPO | zoo).rate
    rates("Pong, the Nature CNN on Zoo's settings", ours, {"SB3": _sb3_on_pong(bench)})


def _against_the_emulator(game, runs):
    """The rate of training, less its evaluations, beside that of ale-py's vector environment under random actions."""
    from ale_py.vector_env import AtariVectorEnv

    env, rng = AtariVectorEnv(game.lower(), 32, num_threads=usable_cores()), np.random.default_rng(0)
    env.reset(seed=0)
    started = time.perf_counter()
    for _ in range(1000):
        env.step(rng.integers(env.single_action_space.n, size=32))
    limit = 32_000 / (time.perf_counter() - started)
    ours = median(trained.training_rate for trained in runs)
    story = f"**{ours:,.0f}** steps/s; {median(trained.rate for trained in runs):,.0f} with evaluation"
    row(f"{game} on the defaults", story, f"the emulator alone {limit:,.0f}", f"{ours / limit:.0%}")


def pong(bench):
    """Time to +18, against the time of 85,000 steps at Stable-Baselines3's measured rate."""
    rate, runs = _sb3_on_pong(bench), []
    for seed in PONG_SEEDS:
        runs.append(trained := bench.train(PONG, target=18, seed=seed, watch_memory=True))
        note(f"{PONG} seed {seed}: {trained.seconds:.0f} s, {trained.run.summary}")
    seconds, summaries = [trained.seconds for trained in runs], [trained.run.summary for trained in runs]
    story = f"**{median(seconds):.0f} s** ({listed(seconds, '.0f')}); "
    story += f"{listed([each['steps'] / 1000 for each in summaries], '.0f')} thousand steps; scores "
    story += ", ".join(f"{each['score']:.1f} over {each['score_episodes']} games" for each in summaries)
    peer = f"SB3 {85_000 / rate:.0f} s for 85,000 steps at {rate:.0f} steps/s"
    row("Pong to +18", story, peer, f"{85_000 / rate / median(seconds):.2f}×")
    _against_the_emulator("Pong", runs)
    row("peak memory on Pong", f"**{max(trained.peak_bytes for trained in runs) / 1e6:,.0f} MB**", "", "")


def breakout(bench):
    """The score after 2M steps."""
    trained = bench.train("BreakoutNoFrameskip-v4", steps=2_000_000, seed=SEEDS[0], watch_memory=True)
    summary = trained.run.summary
    row(
        "Breakout, 2M steps",
        f"**{summary['score']:.0f}** over {summary['score_episodes']} games, in {trained.seconds:.0f} s",
        "",
        "",
    )
    row("peak memory on Breakout", f"**{trained.peak_bytes / 1e6:,.0f} MB**", "", "")


def emulator(bench):
    """Steps/s on Breakout, over the start of a run."""
    _against_the_emulator("Breakout", [bench.train("BreakoutNoFrameskip-v4", steps=40_000, score_episodes=0)])


SECTIONS = {
    section.__name__: section
    for section in (lander, walker, limits, family, own, scarce, nature, pong, breakout, emulator)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"any of {', '.join(SECTIONS)}; by default, all")
    parser.add_argument("--peers", type=Path, metavar="PYTHON")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"unknown sections: {', '.join(unknown)}")
    bench = Bench(arguments.peers)
    row("work", "Surefoot", "beside it", "ratio")
    row(*["---"] * 4)
    try:
        for name in arguments.sections or SECTIONS:
            SECTIONS[name](bench)
    finally:
        shutil.rmtree(bench.folder)
