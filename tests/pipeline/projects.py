"""Projects to run the pipeline in, and small real models for them that need no PyTorch."""

import json
import os
import shutil
import subprocess
import sysconfig
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from mlflow import MlflowClient
from onnx import TensorProto, helper, numpy_helper
from PIL import Image
from ruamel.yaml import YAML
from sklearn.datasets import load_digits

from octavo.config.overrides import merge
from octavo.core.files import sha256
from octavo.measure.result import Result
from octavo.models.schema import read_params
from octavo.pipeline import dag, step
from octavo.pipeline.stages import plan, report
from octavo.pipeline.workspace import Workspace

REPOSITORY = Path(__file__).parents[2]
SCRIPTS = sysconfig.get_path("scripts")
PIPELINE_FILES = (
    "dvc.yaml",
    "params.yaml",
    ".dvcignore",
    ".gitignore",
    ".gitattributes",
    ".dvc/config",
    ".dvc/.gitignore",
)
SIZE = 16

# No outcome may hang on the timer, or on the size of a file so small that its metadata counts.
QUICK = {
    "runtimes": ["onnxruntime"],
    "benchmark": {"runs": 10},
    "quant": {"samples": 32},
    "gate": {"min_speedup": 0, "max_size": 1, "max_drop": 10},
}
NET = {
    "source": "models/net.onnx",
    "task": "classify",
    "preprocess": {"resize": "stretch", "interpolation": "nearest"},
    "data": "data/digits",
}


@dataclass
class Project:
    root: Path
    env: dict = field(default_factory=dict)

    @classmethod
    def make(cls, root, **params):
        """With this repository's pipeline, `params` over quick defaults, and no git yet."""
        for name in PIPELINE_FILES:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(REPOSITORY / name, root / name)
        YAML().dump(merge(QUICK, params), root / "params.yaml")
        return cls(root)

    @classmethod
    def with_net(cls, root, **params):
        project = cls.make(root, **merge({"models": {"net": NET}}, params))
        write_digits(root / "data/digits")
        write_classifier(root / "models/net.onnx")
        return project

    def commit(self):
        """The user's models and images stay out of git, as large files do."""
        self.run("git", "init", "--quiet")
        (self.root / ".git/info/exclude").write_text("/data/\n/models/*.onnx\n")
        self.run("git", "config", "user.name", "Tester")
        self.run("git", "config", "user.email", "tester@localhost")
        self.run("git", "add", "--all")
        self.run("git", "commit", "--quiet", "--message", "Start")
        return self

    def edit(self, **params):
        path = self.root / "params.yaml"
        YAML().dump(merge(YAML(typ="safe").load(path), params), path)

    def run(self, *command, status=0, env=None, cwd="."):
        """Gives what the command printed. In its own session, so that a fault can strike all of it and nothing else."""
        dropped = ("MAKEFLAGS", "MAKELEVEL", "MFLAGS")
        base = {key: value for key, value in os.environ.items() if key not in dropped}
        done = subprocess.run(
            list(map(str, command)),
            cwd=self.root / cwd,
            env=base | {"PATH": SCRIPTS + os.pathsep + os.environ["PATH"]} | self.env | (env or {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL if "--json" in command and 0 in np.atleast_1d(status) else subprocess.STDOUT,
            text=True,
            start_new_session=True,
            timeout=1200,  # only against a hang
        )
        assert done.returncode != 0 if status is None else done.returncode in np.atleast_1d(status), done.stdout[-4000:]
        assert "Traceback" not in done.stdout, done.stdout[-4000:]
        return done.stdout

    def json(self, *command, **options):
        return json.loads(self.run(*command, "--json", **options))

    @property
    def workspace(self):
        return Workspace(self.root, self.root)

    def plan(self):
        """Every config, by its path under models/planned."""
        plan.run(self.workspace)
        planned = self.workspace.planned
        return {path.relative_to(planned).as_posix(): path.read_bytes() for path in planned.rglob("*.json")}

    def run_stages(self):
        """Every stage up to `report`, in this process: the same code, without thirty start-ups."""
        self.plan()
        params = read_params(self.root / "params.yaml")
        for name in params.models:
            for planned in dag.steps(params.runtimes):
                step.run(self.workspace, name, planned)
        report.run(self.workspace)

    def result(self, name):
        return Result.load(self.root / f"reports/built/results/{name}/result.json")

    def built(self):
        """The hash of every generated file, but for those that hold timings."""
        found = (path for folder in self.workspace.built for path in folder.rglob("*") if path.is_file())
        return {str(path.relative_to(self.root)): sha256(path) for path in found if "benchmark-" not in str(path)}

    def drafts(self):
        return [path for path in self.root.rglob(".*.draft*") if ".git" not in path.parts]

    def client(self):
        return MlflowClient(self.env.get("MLFLOW_TRACKING_URI") or f"sqlite:///{self.root}/mlflow.db")

    def runs(self):
        client = self.client()
        experiments = [experiment.experiment_id for experiment in client.search_experiments()]
        return client.search_runs(experiments, order_by=["attributes.start_time ASC"])

    def versions(self):
        return sorted((v.name, int(v.version), v.tags["sha256"]) for v in self.client().search_model_versions())

    def champions(self):
        models = self.client().search_registered_models()
        return {model.name: int(model.aliases["champion"]) for model in models if "champion" in model.aliases}


def stages_run(output):
    return {line.split("'")[1] for line in output.splitlines() if line.startswith("Running stage '")}


def _digits():
    digits = load_digits()
    return np.round(digits.images * 255 / 16).astype(np.uint8), digits.target


def write_digits(folder, count=200, shift=0):
    """Real handwriting in class folders. `shift` puts each digit in another's folder."""
    for index, (image, label) in enumerate(zip(*(part[:count] for part in _digits()), strict=True)):
        (folder / str((label + shift) % 10)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / str((label + shift) % 10) / f"{index}.png")


def write_classifier(path, width=32):
    """Two random convolutions, and a last layer fitted by ridge regression to digits that `write_digits` leaves out."""
    random = np.random.default_rng(0)
    weights = {
        "w1": random.normal(0, 27**-0.5, (width, 3, 3, 3)),
        "w2": random.normal(0, (9 * width) ** -0.5, (width, width, 3, 3)),
    }
    nodes = [
        helper.make_node("Conv", ["image", "w1"], ["c1"], "conv1", pads=[1] * 4, strides=[2, 2]),
        helper.make_node("Relu", ["c1"], ["r1"], "relu1"),
        helper.make_node("Conv", ["r1", "w2"], ["c2"], "conv2", pads=[1] * 4, strides=[2, 2]),
        helper.make_node("Relu", ["c2"], ["r2"], "relu2"),
        helper.make_node("Flatten", ["r2"], ["features"], "flatten"),
    ]

    def model(output, size):
        image = helper.make_tensor_value_info("image", TensorProto.FLOAT, ["batch", 3, SIZE, SIZE])
        out = helper.make_tensor_value_info(output, TensorProto.FLOAT, ["batch", size])
        constants = [numpy_helper.from_array(value.astype(np.float32), name) for name, value in weights.items()]
        graph = helper.make_graph(nodes, "net", [image], [out], constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)

    images, labels = (part[500:] for part in _digits())
    pixels = np.kron(images[:, None] / 255, np.ones((1, 3, 2, 2))).astype(np.float32)
    session = onnxruntime.InferenceSession(model("features", 16 * width).SerializeToString())
    features = session.run(None, {"image": pixels})[0].astype(np.float64)
    weights["w3"] = np.linalg.solve(features.T @ features + np.eye(16 * width), features.T @ np.eye(10)[labels])
    nodes.append(helper.make_node("Gemm", ["features", "w3"], ["logits"], "head"))
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model("logits", 10), path)
    return path


@contextmanager
def serving(files):
    """Yields a loopback URL for {name: bytes}. A pair of bytes and a count is cut off after that many."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if (content := files.get(self.path.lstrip("/"))) is None:
                self.send_error(404)
                return
            content, cut = content if isinstance(content, tuple) else (content, None)
            self.send_response(200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content[:cut])

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
