"""A network of one's own for Ray, and real clusters in it. The tests use this too. It needs Linux.

Nothing in the sandbox can reach another host or be reached, and every process in it ends with the first.
"""

import contextlib
import os
import secrets
import subprocess
import sys
import tempfile

import psutil

# Left to itself, Ray takes the address behind the default route. There is one here, so that this would show.
_SET_UP = 'ip link set lo up && ip address add 192.0.2.1/32 dev lo && ip route add default dev lo src 192.0.2.1 && "$@"'
_UNSHARE = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]


def _inside(*command):
    return [*_UNSHARE, *["--map-root-user"] * bool(os.getuid()), "sh", "-c", f"{_SET_UP}; exit $?", "sh", *command]


def obstacle():
    """Why no sandbox can be made here; None if one can."""
    if sys.platform != "linux":
        return "network namespaces are Linux's"
    try:
        tried = subprocess.run(_inside("true"), capture_output=True, text=True)
    except OSError as error:
        return str(error)
    return f"no network namespace can be made: {tried.stderr.strip()}" if tried.returncode else None


def run(*arguments, **options):
    """Run Python in a new sandbox, with a folder and a token for Ray that are thrown away afterwards."""
    with tempfile.TemporaryDirectory() as folder:
        own = {"TMPDIR": folder, "RAY_TMPDIR": folder, "RAY_AUTH_TOKEN": secrets.token_hex()}
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
        variables = inherited | own | {"RAY_USAGE_STATS_ENABLED": "0"}
        return subprocess.run(_inside(sys.executable, *map(str, arguments)), env=variables, **options)


@contextlib.contextmanager
def two_nodes(**system_config):
    """A cluster of two nodes with a CPU each, for use in a sandbox: its address, and a function that kills the second.

    Each node has its own raylet, object store and workers.
    """
    from ray.cluster_utils import Cluster

    from surefoot.cluster.connection import keeping_private

    with keeping_private():
        cluster = Cluster()
        cluster.add_node(num_cpus=1, resources={"TPU": 0}, _system_config=system_config)
        second = cluster.add_node(num_cpus=1, resources={"TPU": 0})

        def kill():
            """SIGKILL for all of the node's processes, as if its power had failed."""
            started = [psutil.Process(each.process.pid) for kind in second.all_processes.values() for each in kind]
            for process in [member for parent in started for member in (parent, *parent.children(recursive=True))]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()

        yield cluster.address, kill
