"""Publishers in processes of their own, forked from one that has imported MLflow already.

python -m tests.tracking.publisher together FOLDER [URI]    four at once, each with the same three files
python -m tests.tracking.publisher killed FOLDER PROJECT    one for each write of a publish, killed just before it
"""

import itertools
import multiprocessing
import os
import shutil
import signal
import sys
from multiprocessing.connection import wait
from pathlib import Path

from mlflow.store.artifact.local_artifact_repo import LocalArtifactRepository
from sqlalchemy import Engine, event

from octavo.core.files import sha256
from octavo.jobs.publish import publish
from octavo.quantizer.model_file import ModelFile
from tests.tracking.builders import LAST_PUT, model_file, put, result_for

FORK = multiprocessing.get_context("fork")


def together(folder, uri=None):
    files = [model_file(folder / "files", seed) for seed in range(3)]
    barrier = FORK.Barrier(4)

    def work(number):
        os.environ["OCTAVO_CACHE"] = str(folder / f"machine-{number}")  # no lock in common, as on four machines
        for step in range(3):
            seed = (step + number // 3) % 3
            barrier.wait(300)
            publish(
                result_for(files[seed], top1=[80, 84, 82][seed]),
                ModelFile(files[seed]),
                folder.name,
                (),
                folder,
                tracking_uri=uri,
            )

    workers = [FORK.Process(target=work, args=(number,)) for number in range(4)]
    for worker in workers:
        worker.start()
    wait([worker.sentinel for worker in workers])
    barrier.abort()  # or a failure would leave the others waiting
    for worker in workers:
        worker.join()
    sys.exit(any(worker.exitcode for worker in workers))


def second(root, speedup=3):
    """Wins on speed against `put(root)`, which it has to measure again."""
    first = model_file(root / "files")
    LAST_PUT[sha256(first)] = result_for(first)
    return put(root, 1, data="others", speedup=speedup)


def killed(folder, project):
    """Each publishes into a copy of the project: its first version, or else its second."""

    def work(root, fatal):
        writes = itertools.count()

        def count():
            if next(writes) == fatal:
                os.kill(os.getpid(), signal.SIGKILL)

        @event.listens_for(Engine, "commit")
        def before_commit(connection):
            if connection.connection.dbapi_connection.in_transaction:
                count()

        log_artifact = LocalArtifactRepository.log_artifact

        def before_file(self, file, *rest):
            if file.endswith(("model.onnx", "result.json")):
                count()
            log_artifact(self, file, *rest)

        LocalArtifactRepository.log_artifact = before_file
        (second if (root / "mlartifacts").exists() else put)(root)

    put(folder / "warm-up")
    for fatal in itertools.count():
        root = folder / f"killed-{fatal:02}"
        shutil.copytree(project, root)
        worker = FORK.Process(target=work, args=(root, fatal))
        worker.start()
        worker.join()
        if worker.exitcode != -signal.SIGKILL:
            shutil.rmtree(root)
            sys.exit(worker.exitcode)


if __name__ == "__main__":
    {"together": together, "killed": killed}[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])
