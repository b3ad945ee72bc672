"""Install Surefoot outside the checkout, into empty environments, and use it there as a stranger would.

    python benchmarks/installs.py [--pythons 3.14 3.15] [--sources wheel git] [--extras onnx ...]

It needs git, uv (`pip install uv`) and a C++ compiler, and nothing of Surefoot's. The wheel is built from the source
archive of the working tree, and the git URL gives the latest commit. A bare install must hold every file of the
package, solve CartPole, and resume, evaluate and report that run. It must solve LunarLander once Box2D is built with
the command that it prints. Each extra then gets an empty environment of its own, and a command that needs it. `cuda` is
only resolved, and Minari and Ray are only imported.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TINY = "--iterations 1 --num-envs 2 --rollout-steps 8 --workers 0 --eval-every 0 --score-episodes 0"
# What to do with each extra. `pole` is the bare install's run.
USES = {
    "fast": [f"surefoot train CartPole-v1 --backend envpool {TINY}"],
    "cuda": [],
    "mujoco": [f"surefoot train InvertedPendulum-v5 {TINY}"],
    "atari": [f"surefoot train ALE/Pong-v5 --backend ale {TINY}"],
    "video": ["surefoot watch pole --video pole.mp4 --eval-max-steps 10"],
    "tensorboard": [f"surefoot train CartPole-v1 --tensorboard {TINY}"],
    "tune": ["surefoot tune surefoot/Corridor-v0 --trials 1 --seeds 1 --rungs 1 --steps 1000 --jobs 0"],
    "onnx": ["surefoot export pole pole.onnx"],
    "demos": ["python -c 'import minari.dataset._storages.hdf5_storage'"],
    "ray": ["python -c 'import surefoot.cluster.copies, surefoot.studies.ray_pool'"],
}
FOR_DEVELOPERS = {"test", "lint"}


class Failure(Exception):
    """An install, or a command in it, did not do what the docs say."""


def call(*command, code=0, **options):
    """What a command prints. It must end with `code`."""
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)
    if done.returncode != code:
        raise Failure(f"{shlex.join(map(str, command))} ended with {done.returncode}:\n{done.stdout}")
    return done.stdout


class Stranger:
    """A working folder, and a virtual environment that is emptied for each install."""

    def __init__(self, folder, python, source):
        self.python, self.source, self.venv = python, source, folder / "venv"
        self.programs = self.venv / ("Scripts" if os.name == "nt" else "bin")
        self.work = Path(tempfile.mkdtemp(dir=folder))
        # Nothing leads back to the checkout. Bytecode and compiled programs outlive an install, to save time.
        self.variables = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
        self.variables |= {"PYTHONPYCACHEPREFIX": str(folder / "bytecode"), "SUREFOOT_CACHE": str(folder / "cache")}
        self.variables["PATH"] = f"{self.programs}{os.pathsep}{os.environ['PATH']}"

    def install(self, extra):
        call("uv", "venv", "--clear", "--seed", "--no-project", "--python", self.python, self.venv)
        requirement = f"surefoot{f'[{extra}]' if extra else ''} @ {self.source}"
        call("uv", "pip", "install", "--python", self.venv, requirement, *["--dry-run"] * (extra == "cuda"))

    def run(self, line, code=0):
        program, *arguments = shlex.split(line)
        return call(self.programs / program, *arguments, code=code, cwd=self.work, env=self.variables)


def solve(stranger, env, out):
    """The summary of a run on the defaults."""
    stranger.run(f"surefoot train {env} --out {out}")
    summary = json.loads((stranger.work / out / "summary.json").read_text())
    if not summary["solved"]:
        raise Failure(f"{env} was not solved: {summary}")
    return summary


def use_bare(stranger):
    """Go through the README with no extra, and say with which versions and to what score."""
    (package,) = stranger.venv.glob("**/site-packages/surefoot")
    files = call("git", "ls-files", cwd=ROOT / "src" / "surefoot").splitlines()
    if missing := [name for name in files if not (package / name).is_file()]:
        raise Failure(f"The install lacks {', '.join(missing)}")
    stranger.run("surefoot presets corridor-ppo")
    steps = solve(stranger, "CartPole-v1", "pole")["steps"]
    stranger.run(f"surefoot resume pole --steps {steps + 1000} --score-episodes 2")
    stranger.run("surefoot eval pole --episodes 2")
    if "No clip" in (said := stranger.run("surefoot report pole --eval-max-steps 20")):
        raise Failure(said)
    if 'pip install "onnx' not in (said := stranger.run("surefoot export pole pole.onnx", code=2)):
        raise Failure(f"Without its extra, export does not say what to install: {said}")
    _, advised, command = (said := stranger.run("surefoot train LunarLander-v3", code=1)).partition("this builds it:")
    if not advised:
        raise Failure(f"Without Box2D, train does not say how to build it: {said}")
    call(command.strip(), shell=True, env=stranger.variables)
    summary = solve(stranger, "LunarLander-v3", "lander")
    versions = stranger.run("python -c 'import platform, jaxlib; print(platform.python_version(), jaxlib.__version__)'")
    return "Python {}, JAX {}; ".format(*versions.split()) + f"{summary['score']:.0f} after {summary['steps']:,} steps"


def try_install(stranger, extra):
    """Whether it works, and a few words about that."""
    try:
        stranger.install(extra)
        if not extra:
            return True, use_bare(stranger)
        for line in USES[extra]:
            stranger.run(line)
        return True, "works" if USES[extra] else "resolves"
    except Failure as failure:
        print(failure, file=sys.stderr)
        return False, "FAILED"


def main(pythons, sources, extras, folder):
    call("uv", "build", "--out-dir", built := Path(tempfile.mkdtemp(dir=folder)), ROOT)
    commit = call("git", "rev-parse", "HEAD", cwd=ROOT).strip()
    addresses = {"wheel": next(built.glob("*.whl")).as_uri(), "git": f"git+{ROOT.as_uri()}@{commit}"}
    print("| Python | from | extra | result | seconds |\n| --- | --- | --- | --- | --- |")
    failures = 0
    for python in pythons:
        for source in sources:
            stranger = Stranger(folder, python, addresses[source])
            for extra in ["", *extras]:
                started = time.monotonic()
                works, result = try_install(stranger, extra)
                failures += not works
                print(f"| {python} | {source} | {extra} | {result} | {time.monotonic() - started:.0f} |", flush=True)
    return bool(failures)


if __name__ == "__main__":
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    if unused := project["optional-dependencies"].keys() - FOR_DEVELOPERS - USES.keys():
        sys.exit(f"Add a command for the {min(unused)} extra to USES.")
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--pythons", nargs="+", default=["3.14"], help="Versions, or paths of interpreters.")
    parser.add_argument("--sources", nargs="+", default=["wheel", "git"], choices=["wheel", "git"])
    parser.add_argument("--extras", nargs="*", default=list(USES), choices=USES, help="[all]")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="Work in this folder, and leave it to look at.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (arguments.keep or Path(scratch)).resolve() / "surefoot-installs"
        folder.mkdir(parents=True, exist_ok=True)
        sys.exit(main(arguments.pythons, arguments.sources, arguments.extras, folder))
