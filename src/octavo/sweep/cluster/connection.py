"""Attaching to a cluster that is already running."""

import logging
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

import ray

from octavo.core.errors import OctavoError
from octavo.sources.urls import redact

log = logging.getLogger(__name__)

CONNECT_TIMEOUT_S = 5


@contextmanager
def connected(address: str) -> Iterator[None]:
    if address != "auto":
        _check_reachable(address)
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, RuntimeError, ValueError) as error:
        cause = " ".join(str(error).split())[:300].rstrip(".")
        raise OctavoError(
            f"--ray {redact(address)}: could not attach: {cause}. This machine must be one of the cluster's nodes, "
            'with the same Ray and Python: "ray start --address ADDRESS --num-cpus 0" makes it one.'
        ) from error
    try:
        cores, nodes = ray.cluster_resources().get("CPU", 0), sum(node["Alive"] for node in ray.nodes())
        log.info("Attached to Ray: %d nodes, %d cores.", nodes, cores)
        if not cores:
            log.warning("The cluster has no core to work on. The sweep waits for a worker to join.")
        yield
    finally:
        ray.shutdown()


def _check_reachable(address: str) -> None:
    """Ray itself keeps trying a closed port for many minutes."""
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if not host or not port or parts.scheme not in ("", "ray"):
        raise OctavoError(f'--ray: expected HOST:PORT, such as 10.0.0.5:6379, or "auto", received "{redact(address)}".')
    try:
        socket.create_connection((host, port), CONNECT_TIMEOUT_S).close()
    except OSError as error:
        raise OctavoError(
            f"--ray: nothing answers at {host}:{port} ({error.strerror or error}). "
            'Give the address that "ray start --head" printed, and check that the cluster is up.'
        ) from error
