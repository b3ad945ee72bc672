"""The processes that run trials."""

import os
import subprocess
import sys
import threading

import psutil

from surefoot.studies.pool import Failure, run_tasks


def test_a_process_keeps_its_function_from_task_to_task():
    seen = []
    results = dict(run_tasks(lambda task: seen.append(task) or (os.getpid(), len(seen)), range(6), jobs=2))
    counts = {}
    for process, count in results.values():
        counts.setdefault(process, []).append(count)
    assert sorted(results) == list(range(6)) and len(counts) == 2
    assert all(listed == list(range(1, len(listed) + 1)) for listed in counts.values())
    assert not any(map(psutil.pid_exists, counts))


def test_a_task_that_raises_or_kills_its_process_loses_no_other():
    results = dict(run_tasks(lambda task: os._exit(7) if task == 2 else 6 // task, range(4), jobs=1))
    assert (results[1], results[3]) == (6, 2)
    assert "ZeroDivisionError" in results[0].reason
    assert "exit code 7" in results[2].reason


def test_a_process_that_found_no_task_takes_a_later_one():
    due, processes = [0], set()

    class Due:
        def __iter__(self):
            return self

        def __next__(self):
            if not due:
                raise StopIteration
            return due.pop()

    for task, process in run_tasks(lambda task: os.getpid(), Due(), jobs=2):
        due.extend([] if task else [1, 2])
        processes.add(process)
    assert len(processes) == 2


def test_no_jobs_means_this_process():
    lock = threading.Lock()
    results = dict(run_tasks(lambda task: [lock][task], range(2), jobs=0))
    assert results[0] is lock and isinstance(results[1], Failure)


def test_a_busy_process_ends_when_its_parent_is_killed():
    program = """
import os, time
from surefoot.studies.pool import run_tasks
def work(task):
    print(os.getpid(), flush=True)
    while True:
        time.sleep(0.01)
list(run_tasks(work, [0], jobs=1))
"""
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as parent:
        assert int(parent.stdout.readline()) != parent.pid
        parent.kill()
        assert parent.communicate(timeout=60)[0] == b""  # the pipe ends only once the worker has
