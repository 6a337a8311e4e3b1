"""MLflow as a person meets it: its UI in a browser, and its model server."""

import base64
import os
import re
import shlex
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import requests
from playwright.sync_api import expect

from octavo.commands.store import ui
from octavo.core.errors import OctavoError
from octavo.jobs.publish import publish
from octavo.measure.result import Action
from octavo.quantizer.model_file import ModelFile
from tests.browser import browser, page  # noqa: F401
from tests.datasets.builders import save, tinted
from tests.tracking import services
from tests.tracking.builders import model_file, put, result_for

PROGRAMS = Path(sys.executable).parent
DATA = "<b>photos</b> *2*"
PATIENCE_MS = 90_000
LONG = shlex.join(["octavo", "quantize", "net.onnx", *["--data", "photos of parts/it's december"] * 9])
LAPTOP = {"width": 1366, "height": 768}


def shows_the_decision(page):  # noqa: F811
    """Without scrolling: the verdict, the score, the speed, the size and the recipe."""
    name = page.get_by_role("link", name=re.compile(r"FAIL 9.0% 2.00× \S+MB net v3 per-channel onnxruntime")).first
    expect(name).to_be_in_viewport(ratio=1)
    page.wait_for_function("link => link.scrollWidth <= link.clientWidth", arg=name.element_handle())
    assert name.bounding_box()["width"] > 350  # no ellipsis cuts it


def test_a_person_compares_two_runs_and_reaches_the_champion(root, page, monkeypatch):  # noqa: F811
    monkeypatch.setenv("DVC_EXP_NAME", "baseline")
    put(root, 0, data=DATA, quant={"per_channel": False})
    monkeypatch.setenv("DVC_EXP_NAME", "finer")
    put(root, 1, top1=81, data=DATA)
    monkeypatch.setenv("DVC_EXP_NAME", "ruined")
    result = result_for(file := model_file(root, 2), top1=9, status="fail", data=DATA, quant={"engine": "onnxruntime"})
    verdict = result.verdict.model_copy(update={"actions": (Action(key="max_drop", why="Search.", lines=(LONG,)),)})
    publish(result.model_copy(update={"verdict": verdict}), ModelFile(file), "net", root=root)
    (port,), log = services.free_ports(), root / "ui.log"
    page.set_viewport_size(LAPTOP)
    page.route("**/mlflow/assistant/**", lambda route: route.abort())  # it would look for language models nearby
    expect.set_options(timeout=PATIENCE_MS)

    command = [PROGRAMS / "octavo", "ui", "--port", str(port)]
    with services.running(command, lambda: "MLflow is at" in log.read_text(), log) as process:
        page.goto(re.search(r"MLflow is at (\S+)", log.read_text())[1])
        shows_the_decision(page)
        page.screenshot(path=root / "1-runs.png")
        page.reload()
        shows_the_decision(page)
        for name in ("net v1 per-tensor (baseline)", "net v2 per-channel (finer)"):
            page.get_by_role("row").filter(has_text=name).get_by_role("checkbox").first.check()
        page.get_by_role("button", name="Compare").click()
        differing = page.locator("tr", has_text="quant.per_channel")
        expect(differing).to_contain_text("true")
        expect(differing).to_contain_text("false")
        page.screenshot(path=root / "2-compare.png")

        page.go_back()
        shows_the_decision(page)
        page.get_by_role("link", name=re.compile("^FAIL")).first.click()
        expect(page.get_by_text("80.5", exact=True).or_(page.get_by_text("1.9", exact=True)).first).to_be_in_viewport()
        pasted = page.locator("pre", has_text="octavo quantize").first.text_content()
        words = subprocess.check_output(["sh", "-c", f"printf '%s\\n' {pasted}"], text=True)
        assert words.splitlines() == shlex.split(LONG)

        page.goto(page.url.partition("#")[0] + "#/models")
        page.get_by_role("dialog").get_by_role("button", name="Close").click()  # a first visit's advertisement
        listed = page.get_by_role("row").filter(has_text="Version 3")
        expect(listed).to_contain_text(re.compile(r"ship\s*:\s*v2"))
        expect(listed.get_by_text("ship", exact=True)).to_be_in_viewport(ratio=1)
        page.get_by_role("link", name="Version 2").first.click()
        for text in (
            "@ champion",
            "It became the champion on 20",
            "version 2 scores better than version 1",
            "Inputs: image: float32 [N, 3, 4, 4]",
            "Verdict: pass",
            f"images of {DATA}",
            "octavo pull net/2",
        ):
            expect(page.locator("body")).to_contain_text(re.compile(re.escape(text).replace(r"\ ", r"\s*")))
        page.screenshot(path=root / "3-version.png")
        page.get_by_role("link", name="net", exact=True).first.click()
        expect(page.locator("body")).to_contain_text("Version 2 became the champion on")
        expect(page.locator("body")).to_contain_text("with the task classify")
        expect(page.locator("body")).not_to_contain_text('"previous"')

        process.terminate()
        assert process.wait() == 0
        assert not services.answers(port)


def test_a_busy_port_is_named(root):
    with socket.create_server((services.HOST, 0)) as taken, pytest.raises(OctavoError, match="--port"):
        ui(taken.getsockname()[1], print)


def test_mlflow_serves_the_champion_from_the_projects_root(root):
    put(root, seed=7)
    (port,) = services.free_ports()
    command = [PROGRAMS / "mlflow", "models", "serve", "-m", "models:/net@champion", "--env-manager", "local"]
    env = os.environ | {"PATH": os.pathsep.join([str(PROGRAMS), os.environ["PATH"]])}
    with services.running([*command, "--port", str(port)], lambda: services.answers(port), root / "serve.log", env=env):
        image = save(tinted(0, 0), root / "image.png")
        inputs = (np.ones((2, 3, 4, 4)).tolist(), [base64.b64encode(image.read_bytes()).decode()], [str(image)])
        url = f"http://{services.HOST}:{port}/invocations"
        arrays, images, path = (requests.post(url, json={"inputs": each}, timeout=120) for each in inputs)
    assert arrays.json() == {"predictions": {"logits": [[8, 8, 8]] * 2}}
    assert len(images.json()["predictions"]) == 1
    assert path.status_code == 400  # A request never names a file of the server's.
