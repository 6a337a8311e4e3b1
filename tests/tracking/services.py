"""Real servers on loopback for the tests: PostgreSQL, S3 and MLflow. None of them reports to anyone."""

import http.client
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

HOST = "127.0.0.1"


def free_ports(count=1):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(count)]


def answers(port, path="/health"):
    connection = http.client.HTTPConnection(HOST, port, timeout=10)
    try:
        connection.request("GET", path)
        return connection.getresponse().status == 200
    except OSError:
        return False
    finally:
        connection.close()


@contextmanager
def running(command, ready, log, stop=signal.SIGKILL, **options):
    """Yields the process once `ready()` holds, and ends its whole group afterwards."""
    with log.open("ab") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, start_new_session=True, **options)
    try:
        deadline = time.monotonic() + 300
        while not ready():
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()[-3000:]
            time.sleep(0.25)
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, stop)
        process.wait()


@contextmanager
def postgres(folder):
    """Yields a function that makes a database and returns its URI."""
    pytest.importorskip("psycopg", reason='needs the "postgres" extra')
    places = [os.environ["PATH"], *map(str, Path("/usr/lib/postgresql").glob("*/bin"))]
    initdb = shutil.which("initdb", path=os.pathsep.join(places)) or pytest.skip("needs PostgreSQL: see .ci/run")
    programs, (port,) = Path(initdb).resolve().parent, free_ports()
    address = ["-h", HOST, "-p", str(port), "-U", "team"]
    # PostgreSQL refuses to run as root, and no other user may enter pytest's folders.
    with tempfile.TemporaryDirectory() as data:
        user = {"user": "nobody", "cwd": data} if os.geteuid() == 0 else {}
        if user:
            shutil.chown(data, "nobody")
        subprocess.run([initdb, "-D", data, "-U", "team", "-A", "trust", "-E", "UTF8", "--no-sync"], check=True, **user)

        def database(name):
            subprocess.run([programs / "createdb", *address, name], check=True)
            return f"postgresql://team:hunter2@{HOST}:{port}/{name}"

        def ready():
            return subprocess.run([programs / "pg_isready", "-q", *address, "-d", "postgres"]).returncode == 0

        command = [programs / "postgres", "-D", data, "-F", "-h", HOST, "-p", str(port), "-k", data]
        with running(command, ready, folder / "postgres.log", signal.SIGINT, **user):
            yield database


@contextmanager
def s3(folder):
    """Yields the environment that reaches a server with the bucket "team"."""
    boto3 = pytest.importorskip("boto3", reason='needs the "s3" extra')
    weed = shutil.which("weed") or pytest.skip("needs SeaweedFS's `weed` on the PATH: see .ci/run")
    key, secret = "team", "made-up-for-the-tests"
    identity = {"name": key, "credentials": [{"accessKey": key, "secretKey": secret}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    flags = [f"-{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = free_ports(len(flags))
    command = [weed, "server", "-s3", f"-dir={folder}", f"-ip={HOST}", f"-ip.bind={HOST}", "-master.telemetry=false"]
    command += [f"{flag}={port}" for flag, port in zip(flags, ports, strict=True)]
    command += [f"-s3.config={folder / 's3.json'}", "-s3.port.iceberg=0", "-master.peers=none"]
    command += ["-master.volumeSizeLimitMB=64", "-volume.max=30", "-volume.minFreeSpace=10MiB"]
    command += [f"-filer.localSocket={folder / 'f.sock'}", f"-s3.localSocket={folder / 's.sock'}"]
    endpoint = f"http://{HOST}:{ports[0]}"
    with running(command, lambda: answers(ports[0], "/status"), folder / "s3.log", cwd=folder):
        client = boto3.client(
            "s3", "us-east-1", endpoint_url=endpoint, aws_access_key_id=key, aws_secret_access_key=secret
        )
        client.create_bucket(Bucket="team")
        client.put_object(Bucket="team", Key="ready", Body=b"ready")
        yield {
            "AWS_ACCESS_KEY_ID": key,
            "AWS_SECRET_ACCESS_KEY": secret,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_ENDPOINT_URL": endpoint,
            "MLFLOW_S3_ENDPOINT_URL": endpoint,
        }


@contextmanager
def mlflow_server(folder, port, database, *flags, env=None):
    command = [sys.executable, "-m", "mlflow", "server", "--host", HOST, "--port", str(port), "--workers", "1"]
    command += ["--backend-store-uri", database, *flags]
    env = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"} | (env or {})
    with running(command, lambda: answers(port), folder / "mlflow.log", cwd=folder, env=env) as process:
        yield process


@contextmanager
def relay(port, meddle):
    """Yields the URI of a relay to the server on `port`.

    `meddle(method, path, forward)` returns the answer that `forward()` gave, or None to hang up without one.
    """

    class Handler(BaseHTTPRequestHandler):
        def handle_any(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))

            def forward():
                connection = http.client.HTTPConnection(HOST, port, timeout=120)
                try:
                    connection.request(self.command, self.path, body, dict(self.headers))
                    response = connection.getresponse()
                    return response.status, response.read()
                except OSError:
                    return None
                finally:
                    connection.close()

            if answer := meddle(self.command, self.path, forward):
                self.send_response(answer[0])
                self.send_header("Content-Length", str(len(answer[1])))
                self.end_headers()
                self.wfile.write(answer[1])

        do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = handle_any

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer((HOST, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://{HOST}:{server.server_port}"
        finally:
            server.shutdown()
