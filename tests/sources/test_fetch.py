import hashlib
import logging
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from octavo.core import limits
from octavo.core.errors import OctavoError
from octavo.sources import download, mirror, probe
from octavo.sources.fetch import cached, fetch
from octavo.sources.kinds import kind
from octavo.sources.urls import file_name, redact

BODY = bytes(range(256)) * 40
HASH = hashlib.sha256(BODY).hexdigest()
HERE = Path()


@pytest.fixture
def url(host):
    host.files["/m.onnx"] = BODY
    return f"{host.url}/m.onnx"


def kept(cache):
    return [file for file in cache.rglob("*") if file.is_file() and file.suffix != ".lock"]


def test_a_file_is_downloaded_once_however_many_ask(host, url):
    with ThreadPoolExecutor(4) as pool:
        paths = set(pool.map(lambda _: fetch(url, HERE, HASH.upper()), range(4)))
    assert [path.read_bytes() for path in paths] == [BODY]
    assert len(host.requests) == 1


@pytest.mark.parametrize("fault", ["cut", 503, 429, "stall"])
def test_a_passing_fault_is_retried(host, url, fault, monkeypatch):
    monkeypatch.setattr(download, "TIMEOUT", (5, 0.5))
    host.faults = [fault]
    assert fetch(url, HERE).read_bytes() == BODY


@pytest.mark.parametrize(
    ("fault", "tries", "cause"), [("cut", 3, "cut off"), (500, 3, "500"), (404, 1, "404 Not Found")]
)
def test_a_lasting_fault_is_named_and_leaves_nothing_that_spoils_a_rerun(host, url, cache, fault, tries, cause):
    host.faults = [fault] * tries
    with pytest.raises(OctavoError, match=cause):
        fetch(url, HERE)
    assert (len(host.requests), kept(cache)) == (tries, [])
    assert fetch(url, HERE).read_bytes() == BODY


def test_what_a_killed_download_left_is_not_used(url):
    draft = cached(url).parent.with_suffix(".draft")
    draft.mkdir(parents=True)
    (draft / "m.onnx").write_bytes(BODY[:9])
    assert fetch(url, HERE).read_bytes() == BODY


def test_a_wrong_hash_gives_both_and_caches_nothing(url, cache):
    with pytest.raises(OctavoError, match=f"expected sha256 {'a' * 64}, received {HASH}"):
        fetch(url, HERE, "a" * 64)
    assert kept(cache) == []


def test_a_cached_file_with_another_hash_is_fetched_again(url):
    fetch(url, HERE).write_bytes(b"rotten")
    assert fetch(url, HERE, HASH).read_bytes() == BODY


@pytest.mark.parametrize(
    ("body", "cause"),
    [(b"<!DOCTYPE html><p>Sign in", "HTML page"), (b"version https://git-lfs.x", "Git LFS"), (b"", "empty")],
)
def test_a_page_in_place_of_the_file_is_not_cached(host, url, cache, body, cause):
    host.files["/m.onnx"] = body
    with pytest.raises(OctavoError, match=cause):
        fetch(url, HERE)
    assert kept(cache) == []


def test_a_download_over_the_limit_is_refused(url, monkeypatch):
    monkeypatch.setattr(limits, "MAX_MODEL_BYTES", 100)
    with pytest.raises(OctavoError, match="the limit"):
        fetch(url, HERE)


@pytest.mark.parametrize("faults", [[], [403], ["cut"] * 3])
def test_credentials_reach_the_server_and_nothing_else(host, url, faults, cache, caplog, capfd):
    caplog.set_level(logging.DEBUG, "octavo")
    host.faults = list(faults)
    try:
        said = str(fetch(url.replace("//", "//me:hunter2@") + "?token=hunter2", HERE))
    except OctavoError as error:
        said = "".join(traceback.format_exception(error.with_traceback(None)))
    assert host.requests[0].headers["Authorization"] == "Basic bWU6aHVudGVyMg=="
    assert "m.onnx" in said
    assert "hunter2" not in f"{said}{caplog.text}{capfd.readouterr()}{list(cache.rglob('*'))}"


@pytest.mark.parametrize(
    ("source", "shown"),
    [
        ("https://me:p@ss@host/a.onnx?sig=1#x", "https://host/a.onnx"),
        ("https://me:p/a#s?s@host:81/a.onnx", "https://host:81/a.onnx"),
        ("https://token@host/a.onnx", "https://host/a.onnx"),
        ("https://host:81/model@2.onnx", "https://host:81/model@2.onnx"),
        ("hf://owner/repo@v1/a.onnx", "hf://owner/repo@v1/a.onnx"),
        ("models/what?.onnx", "models/what?.onnx"),
    ],
)
def test_redacting_drops_only_what_may_be_secret(source, shown):
    assert redact(source) == shown


def test_a_url_cannot_choose_a_folder():
    assert file_name("https://host/..%2F..%2Fa b.onnx") == "_.._a b.onnx"


def test_the_mirror_replaces_octavos_hosts_and_not_the_users(host, url, tmp_path, monkeypatch):
    host.files["/all/alexnet_Opset16.onnx"] = b"served"
    monkeypatch.setenv("OCTAVO_MIRROR", f"{host.url}/all/")
    assert fetch("alexnet", HERE).read_bytes() == b"served"
    assert fetch(url, HERE).read_bytes() == BODY
    monkeypatch.setenv("OCTAVO_MIRROR", str(tmp_path))
    (tmp_path / "cifar-10-binary.tar.gz").write_bytes(b"local")
    assert fetch(mirror.CIFAR10, HERE).read_bytes() == b"local"
    (tmp_path / "mobilenetv2-7-quantized.onnx").write_bytes(b"other")
    with pytest.raises(OctavoError, match="wrong hash"):
        fetch("mobilenetv2-int8", HERE)


def test_an_unreachable_default_names_the_mirror_as_its_remedy():
    with pytest.raises(OctavoError, match=r"Connection refused\..*OCTAVO_MIRROR"):
        fetch("alexnet", HERE)


def test_a_missing_path_gets_near_names_and_a_windows_one_is_found(tmp_path):
    (tmp_path / "nets").mkdir()
    (tmp_path / "nets" / "mine.onnx").touch()
    assert fetch("nets\\mine.onnx", tmp_path) == tmp_path / "nets" / "mine.onnx"
    with pytest.raises(OctavoError, match=r'does not exist; did you mean "mine\.onnx"'):
        fetch("nets/mien.onnx", tmp_path)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("C:\\nets\\m.onnx", "file"),
        ("C:m.onnx", "file"),
        ("my nets/net.py:Net", "factory"),
        ("a.b:make", "factory"),
        ("torchvision:resnet18", "torchvision"),
        ("models:/a@champion", "registry"),
        ("alexnet", "catalog"),
    ],
)
def test_a_sources_kind_is_read_from_its_spelling(source, expected):
    assert kind(source) == expected


def test_probing_gives_each_true_cause_and_passes_over_what_is_cached(host, url):
    fetch(url, HERE)
    host.files = {"/there.zip": BODY}
    causes = probe.unreachable([url, f"{host.url}/there.zip", f"{host.url}/gone.zip", mirror.CIFAR10, "builtin:digits"])
    assert causes == {
        f"{host.url}/gone.zip": f"{host.url}/gone.zip: the server answered 404 Not Found",
        mirror.CIFAR10: "http://127.0.0.1:9/cifar-10-binary.tar.gz: Connection refused",
    }


def test_probing_gives_up_on_a_silent_host_without_retrying(host, url, monkeypatch):
    monkeypatch.setattr(probe, "SECONDS", 0.3)
    host.faults = ["stall"]
    assert "answer" in probe.unreachable([url])[url]
    assert len(host.requests) <= 1
