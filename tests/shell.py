"""The command line without the cost of a new process, and ways to compare what runs leave behind."""

import contextlib
import io
import shlex
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from surefoot.cli.main import main
from surefoot.runs import checkpoints
from surefoot.runs.folder import Run

TINY_FLAGS = shlex.split("--num-envs 4 --rollout-steps 16 --hidden 16 --workers 0 --backend gymnasium")
QUICK_FLAGS = [*TINY_FLAGS, *shlex.split("--eval-every 0 --score-episodes 0")]


class Result(NamedTuple):
    code: int
    out: str
    err: str


def cli(*arguments):
    """Run `surefoot` in this process. Anything that would end in a traceback fails the test."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err), pytest.raises(SystemExit) as stop:
        main([str(argument) for argument in arguments])
    return Result(stop.value.code, out.getvalue(), err.getvalue())


def printed_command(text):
    """The arguments of the last `surefoot` command that `text` offers on a line of its own."""
    line = [line for line in text.splitlines() if line.startswith("  surefoot ")][-1]
    return shlex.split(line)[1:]


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.name != ".lock"}


def tensors(folder):
    return checkpoints.read_latest(Path(folder)).tensors


def assert_same_tensors(first, second):
    assert first.keys() == second.keys()
    for name in first:
        np.testing.assert_array_equal(first[name], second[name], err_msg=name)


def column(folder, name):
    return [row.get(name) for row in Run(folder).metrics]
