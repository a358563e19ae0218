"""A real Ray cluster on loopback: a head that runs no work, and two worker nodes."""

import contextlib
import os
import secrets
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import pytest

STORE_BYTES = 100 << 20
SETTINGS = {
    # Without this, Ray learns its own address by routing to a public name server.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_enable_metrics_collection": "0",
    "RAY_memory_monitor_refresh_ms": "0",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_enable_worker_prestart": "0",
    # A lost node is noticed soon, but on a busy machine a new one needs time before it answers.
    "RAY_health_check_initial_delay_ms": "15000",
    "RAY_health_check_period_ms": "500",
    "RAY_task_retry_delay_ms": "0",
    "RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S": "60",
}


class Nodes:
    """`workers` are Ray's nodes, each with one CPU and a `node_id`."""

    def __init__(self, cluster, folder):
        self.cluster = cluster
        self.folder = Path(folder)  # The nodes' temporary files, and their working directory.
        self.workers = []

    def _add(self, cpus, **options):
        options |= {"num_cpus": cpus, "object_store_memory": STORE_BYTES}
        with contextlib.chdir(self.folder):
            return self.cluster.add_node(node_ip_address="127.0.0.1", **options)

    def add_head(self):
        # Even with the dashboard and usage statistics off, Ray's API server asks three clouds'
        # metadata services where it is. Nothing here needs that server.
        with mock.patch("ray._private.node.Node.start_api_server"):
            self._add(0, include_dashboard=False, no_monitor=True, include_log_monitor=False)

    def add(self, **environment):
        """One more worker node, which may have variables of its own."""
        with mock.patch.dict(os.environ, environment):
            self.workers.append(self._add(1))
        return self.workers[-1]

    def fill(self):
        """Starts worker nodes until there are two."""
        while len(self.workers) < 2:
            self.add()

    def kill(self, node):
        """Ends a worker node at once, as a power cut would."""
        self.workers.remove(node)
        self.cluster.remove_node(node, allow_graceful=False)

    @property
    def ids(self):
        return {node.node_id for node in self.workers}


@contextlib.contextmanager
def local_cluster(*python_path, **environment):
    """This process is the driver. Workers import from the folders of `python_path`."""
    folder = tempfile.mkdtemp(prefix="ray")  # Sockets lie in here, so it must be short.
    settings = {
        **SETTINGS,
        **environment,
        "RAY_TMPDIR": folder,
        "TMPDIR": folder,
        "RAY_AUTH_TOKEN": secrets.token_hex(16),
        "PYTHONPATH": os.pathsep.join(map(str, python_path)),
    }
    with contextlib.ExitStack() as stack:
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        stack.enter_context(mock.patch.dict(os.environ, settings))
        ray = pytest.importorskip("ray")
        from ray._private import ray_constants
        from ray.cluster_utils import Cluster

        # Ray may have been imported before the settings were made.
        stack.enter_context(mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
        nodes = Nodes(Cluster(), folder)
        stack.callback(nodes.cluster.shutdown)
        nodes.add_head()
        nodes.fill()
        # A plain ray.init() would look for any cluster of this machine.
        os.environ["RAY_ADDRESS"] = nodes.cluster.address
        with contextlib.chdir(folder):
            ray.init(nodes.cluster.address, _node_ip_address="127.0.0.1", log_to_driver=False)
        stack.callback(ray.shutdown)
        yield nodes
