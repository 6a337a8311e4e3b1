"""Ray nodes on loopback, each with its own cache, and each a tree of processes that the test ends by id."""

import os
import secrets
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress

import psutil

HOST = "127.0.0.1"
SETTINGS = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # or Ray swaps loopback for the address that faces the network
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(16),
}


def free_port():
    with socket.socket() as listener:
        listener.bind((HOST, 0))
        return listener.getsockname()[1]


def kill(process):
    with suppress(psutil.NoSuchProcess):
        for member in [*psutil.Process(process.pid).children(recursive=True), process]:
            with suppress(psutil.NoSuchProcess):
                member.kill()
    process.wait()


@contextmanager
def node(role, port, folder, **env):
    """`role` is "head", which listens on `port`, or "worker", which joins it."""
    own = {"OCTAVO_CACHE": str(folder / f"cache-{role}"), **env}
    command = [sys.executable, "-P", __file__, role, str(port), str(folder)]
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": folder}
    with subprocess.Popen(command, env=os.environ | SETTINGS | own, **options) as process:
        try:
            assert "ready\n" in process.stdout, "the Ray node did not start"
            yield process
        finally:
            if process.poll() is None:
                kill(process)


def serve(role, port, folder):
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    class Quiet(Node):
        def start_api_server(self, **_):
            """Left out: it asks the clouds' metadata addresses where it runs, even with usage statistics off."""

    head = role == "head"
    quick = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500}
    settings = RayParams(
        node_ip_address=HOST,
        num_cpus=1,
        num_gpus=0,
        object_store_memory=100 << 20,
        temp_dir=folder,
        include_dashboard=False,
        include_log_monitor=False,
        no_monitor=True,
        min_worker_port=0,
        max_worker_port=0,
        node_manager_port=0,
        dashboard_agent_listen_port=0,
        **({"gcs_server_port": int(port), "_system_config": quick} if head else {"gcs_address": f"{HOST}:{port}"}),
    )
    started = Quiet(settings, head=head)
    print("ready", flush=True)
    sys.stdin.read()  # until the test is gone
    started.kill_all_processes(check_alive=False)


if __name__ == "__main__":
    serve(*sys.argv[1:])
