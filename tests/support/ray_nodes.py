"""Two real Ray nodes of one CPU each, on loopback. The second has folders of its own, as another machine would."""

import contextlib
import functools
import os
import secrets
import socket
import subprocess
import sys
import tempfile

import psutil

from support import processes

# In a mount namespace, an empty folder can stand in the place of one that the first node has.
UNSHARE = ["unshare", "--user", "--map-root-user", "--mount"]
_COVERED = [*UNSHARE, "sh", "-c", 'mount --bind "$0" "$1" && shift && exec "$@"']
# `ray start` refuses to add a node on loopback.
_NODE = """
import sys
from ray._private.node import Node
from ray._private.parameter import RayParams
from ray._private.services import wait_for_node

role, port, cpus, folder = sys.argv[1:]
soon = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 1000, "health_check_failure_threshold": 4}
head = {"gcs_server_port": int(port), "temp_dir": folder, "no_monitor": True, "_system_config": soon}
own = head if role == "first" else {"gcs_address": f"127.0.0.1:{port}"}
params = RayParams(node_ip_address="127.0.0.1", num_cpus=int(cpus), num_gpus=0, object_store_memory=80_000_000,
                   include_dashboard=False, include_log_monitor=False, min_worker_port=0, max_worker_port=0,
                   dashboard_agent_listen_port=0, **own)
Node.start_api_server = lambda *_, **__: None  # it would call hosts outside, even with Ray's statistics off
node = Node(params, head=role == "first")
wait_for_node(node.gcs_address, node.plasma_store_socket_name)
print("ready", flush=True)
sys.stdin.read()
"""


def can_hide_folders():
    with contextlib.suppress(OSError):
        return subprocess.run([*_COVERED, ".", ".", "true"], capture_output=True, check=False).returncode == 0
    return False


class Nodes(contextlib.ExitStack):
    """`project` is the user's working folder. The second node finds `its_own` at that path. Both see `shared`."""

    def __init__(self, root):
        super().__init__()
        self.project, self.its_own, self.shared, self._home = (root / x for x in ("project", "own", "shared", "home"))
        for folder in (self.project, self.its_own, self.shared, self._home):
            folder.mkdir()
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._port = free.getsockname()[1]
        self._environment = os.environ | {
            "ADDRESS": f"127.0.0.1:{self._port}",
            "SHARED": str(self.shared),
            "HOME": str(self._home),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # which keeps Ray to loopback on Linux too
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(),
        }

    def start(self, first_cpus=1, second_cpus=1):
        self._start_node("first", first_cpus, [], self.project)
        self._second = self._start_node("second", second_cpus, [*_COVERED, self.its_own, self.project], self._home)

    def kill_second(self):
        _kill_tree(self._second)

    def run(self, *words):
        """A program of the user's, on the first node."""
        program = self.enter_context(processes.start(*words, cwd=self.project, env=self._environment))
        self.callback(_kill_tree, program)
        return program

    def _start_node(self, role, cpus, prefix, folder):
        command = [*prefix, sys.executable, "-c", _NODE, role, str(self._port), str(cpus), self._short_folder]
        options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "start_new_session": True}
        node = subprocess.Popen(command, cwd=folder, env=self._environment | {"NODE": role}, **options)
        self.enter_context(node)
        self.callback(_kill_tree, node)
        assert b"ready\n" in node.stdout
        return node

    @functools.cached_property
    def _short_folder(self):
        """Ray keeps sockets there, whose paths are limited to 107 bytes."""
        return self.enter_context(tempfile.TemporaryDirectory(prefix="ray"))


def _kill_tree(process):
    if process.poll() is not None:
        return
    root = psutil.Process(process.pid)
    tree = [root, *root.children(recursive=True)]
    for each in tree:
        with contextlib.suppress(psutil.NoSuchProcess):
            each.kill()
    processes.wait_until(lambda: all(map(processes.is_gone, tree)))
