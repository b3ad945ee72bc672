"""SIGKILL real runs at random moments, and check that none is lost: python benchmarks/kills.py [--kills 100]

The runs have worker processes and save after every iteration. Kills take turns: while a checkpoint is being written,
at any moment of training, and at any moment of start-up. After each, a copy of the run is resumed here and its logs
are checked; the run itself is resumed by the next victim. It needs psutil, and Linux to see shared memory.
"""

import argparse
import collections
import contextlib
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import psutil

import surefoot
from surefoot.runs import checkpoints
from surefoot.runs.folder import METRICS, has_begun

FLAGS = (
    "CartPole-v1 --num-envs 4 --rollout-steps 16 --hidden 16 --backend gymnasium --workers 2 --steps 1e9"
    " --checkpoint-seconds 0 --eval-every 200 --eval-episodes 2 --score-episodes 0"
)
MOMENTS = ("saving", "training", "starting", "saving", "training")
KILLS_PER_RUN = 7  # shares no factor with the moments, so that new runs meet each of them
PATIENCE_SECONDS = 240
MARK = "SUREFOOT_KILLS_RUN"  # in the environment of every process that a victim starts


class Lost(Exception):
    """A kill did lasting harm."""


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise Lost(otherwise)


def family(run: Path) -> list[psutil.Process]:
    """The living processes that work on `run`, orphans included."""
    return [p for p in psutil.process_iter(["environ"]) if (p.info["environ"] or {}).get(MARK) == str(run)]


def named_memory(processes: list[psutil.Process]) -> set[str]:
    """The shared memory of these processes that has a name, and so could outlive them."""
    paths = set()
    for process in processes:
        with contextlib.suppress(OSError):
            paths |= {line.split()[-1] for line in Path(f"/proc/{process.pid}/maps").read_text().splitlines()}
    return {path for path in paths if path.startswith(("/dev/shm/", "/SYSV"))}


def saved_iterations(run: Path) -> int:
    return int(checkpoints.read_latest(run).tensors["iterations"]) if checkpoints.has_latest(run) else 0


def logged_rows(run: Path) -> int:
    return (run / METRICS).read_bytes().count(b"\n") if has_begun(run) else 0


def kill_once(run: Path, moment: str, start_up_seconds: float, rng: random.Random) -> float:
    """Start or resume `run`, kill it, and check that nothing is left. Returns the seconds that it took to start."""

    def wait_until(ready: Callable[[], object], pause: float) -> None:
        while not ready():
            require(victim.poll() is None, f"The run ended by itself, with exit code {victim.returncode}.")
            require(time.monotonic() < started + PATIENCE_SECONDS, "The run is stuck.")
            time.sleep(pause)

    arguments = ["resume", str(run)] if has_begun(run) else ["train", *FLAGS.split(), "--out", str(run)]
    rows, started = logged_rows(run), time.monotonic()
    victim = subprocess.Popen(
        [sys.executable, "-m", "surefoot", *arguments, "--quiet"], env=os.environ | {MARK: str(run)}
    )
    try:
        if moment == "starting":
            time.sleep(rng.uniform(0, start_up_seconds))
        else:
            wait_until(lambda: logged_rows(run) > rows + 1, pause=0.02)
            start_up_seconds = time.monotonic() - started
            require(len(family(run)) > 1, "The run has no workers.")
        memory = named_memory(family(run))
        if moment != "starting":
            time.sleep(rng.uniform(0, 0.1))
        if moment == "saving":
            wait_until(lambda: any(run.glob(".*.safetensors.partial")), pause=1e-4)
        require(victim.poll() is None, f"The run ended by itself, with exit code {victim.returncode}.")
    finally:
        victim.kill()
        victim.wait()
        deadline = time.monotonic() + 30
        while (left := family(run)) and time.monotonic() < deadline:
            time.sleep(0.05)
        for process in left:
            process.kill()
    require(not left, f"Processes outlived their parent: {left}")
    require(not memory, f"The run has shared memory that outlives it: {memory}")
    return start_up_seconds


def check_resumes(run: Path) -> None:
    """Take a copy of `run` two iterations past its checkpoint, and check that its logs tell one story."""
    copy, saved = run.with_name("copy"), saved_iterations(run)
    shutil.copytree(run, copy)
    kept = surefoot.Run(copy).metrics[:saved]
    resumed = surefoot.resume(copy, iterations=saved + 2, workers=0, quiet=True)
    rows, episodes = resumed.metrics, resumed.episodes
    require(rows[:saved] == kept, "Rows from before the checkpoint changed.")
    require([row["iteration"] for row in rows] == list(range(1, saved + 3)), "Rows are doubled or missing.")
    require(len(episodes) == sum(row["episodes"] for row in rows), "Episodes are doubled or missing.")
    require(surefoot.evaluate(copy, episodes=1, workers=0).mean > 0, "The best agent does not play.")
    shutil.rmtree(copy)


def run_kills(kills: int, seed: int, folder: Path) -> collections.Counter[str]:
    """Kill runs under `folder` this many times, and count what the kills met. Raises `Lost` if one does harm."""
    rng, start_up_seconds, counts = random.Random(seed), 0.0, collections.Counter[str]()
    for number in range(kills):
        run, moment = folder / f"run-{number // KILLS_PER_RUN}", MOMENTS[number % len(MOMENTS)]
        before = saved_iterations(run)
        start_up_seconds = kill_once(run, moment, start_up_seconds, rng)
        saved = saved_iterations(run)
        require(saved >= before + (moment != "starting"), f"The checkpoint went from iteration {before} to {saved}.")
        counts["kills"] += 1
        counts["during start-up"] += moment == "starting"
        counts["left a checkpoint half written"] += moment != "starting" and any(run.glob(".*.safetensors.partial"))
        counts["had saved"] += saved > 0
        if has_begun(run):
            check_resumes(run)
            counts["resumed"] += 1
        print(f"kill {number + 1}: {moment}, checkpoint at iteration {saved}", file=sys.stderr)
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="surefoot-kills-"))
    try:
        counts = run_kills(arguments.kills, arguments.seed, folder)
    except (Lost, surefoot.SurefootError) as error:
        sys.exit(f"{error}\nThe runs are in {folder}")
    shutil.rmtree(folder)
    print(", ".join(f"{count} {name}" for name, count in counts.items()))
    print("No row was doubled or lost, and no process or shared memory was left.")


if __name__ == "__main__":
    main()
