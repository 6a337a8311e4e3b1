"""MLflow's UI for one person, started so that it opens in seconds."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

import requests

from octavo.core.errors import OctavoError
from octavo.tracking.store.location import Location

HOST = "127.0.0.1"
_START_S = 300


def check_port(port: int) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        raise OctavoError(
            f"can't listen on port {port}: {os.strerror(error.errno or 0)}. Choose another with --port."
        ) from None


@contextmanager
def serve(location: Location, port: int) -> Iterator[subprocess.Popen[bytes]]:
    """Yields the server once it answers, and stops it afterwards."""
    # Four workers and the job runner, MLflow's defaults, take five times the memory and the time to start.
    # The URI goes in the environment, where other users of the machine can't read its password.
    settings = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_BACKEND_STORE_URI": location.uri}
    settings |= {
        "MLFLOW_TRACKING_URI": location.uri,
        "MLFLOW_LOGGING_LEVEL": "WARNING",
        "MLFLOW_ENABLE_AI_GATEWAY": "false",
        "PYTHONWARNINGS": "ignore",
    }
    command = [sys.executable, "-m", "mlflow", "server", "--host", HOST, "--port", str(port), "--workers", "1"]
    command += ["--app-name", "octavo", "--uvicorn-opts", "--log-level warning"]
    folder = location.artifacts.parent if location.artifacts else None
    with subprocess.Popen(command, env=os.environ | settings, cwd=folder, stdout=subprocess.DEVNULL) as server:
        try:
            _wait(server, port)
            yield server
        finally:
            server.terminate()


def _wait(server: subprocess.Popen[bytes], port: int) -> None:
    deadline = time.monotonic() + _START_S
    with requests.Session() as session:
        session.trust_env = False  # a company's proxy can't reach this machine's loopback
        while server.poll() is None and time.monotonic() < deadline:
            try:
                session.get(f"http://{HOST}:{port}/health", timeout=5).raise_for_status()
                return
            except requests.RequestException:
                time.sleep(0.2)
    raise OctavoError("MLflow's server did not start. Its messages are above, and `octavo doctor` checks the store.")
