import base64

import pytest

from octavo.core.errors import OctavoError
from octavo.sources.fetch import fetch
from octavo.sources.secrets import refuse_secrets


@pytest.mark.parametrize(
    ("url", "to_write"),
    [
        ("http://me:SECRET@h/n.onnx?token=SECRET", "http://$URL_USER:$URL_PASSWORD@h/n.onnx?token=$URL_TOKEN"),
        ("https://SECRET@h/n.onnx", "https://$URL_USER@h/n.onnx"),
        ("https://me:SE/CR@ET@h:8/n.onnx", "https://$URL_USER:$URL_PASSWORD@h:8/n.onnx"),
        ("https://me:$PASS@h/d.zip?dl=1&X-Amz-Sig=SECRET", "https://me:$PASS@h/d.zip?dl=1&X-Amz-Sig=$URL_X_AMZ_SIG"),
        ("https://h/d.zip?SECRET==", "https://h/d.zip?$URL_QUERY"),
        ("https://h/d.zip#key=SECRET", "https://h/d.zip#key=$URL_KEY"),
        ("S3://key:SECRET@bucket/d.zip", "S3://$URL_USER:$URL_PASSWORD@bucket/d.zip"),
    ],
)
def test_a_secret_is_refused_with_a_url_that_is_taken(url, to_write):
    with pytest.raises(OctavoError, match=r"^models\.m\.args\.urls\.0: .*\.netrc") as refused:
        refuse_secrets({"m": {"args": {"urls": [url]}}}, "models")
    assert f"'{to_write}'" in str(refused.value) and "SECRET" not in str(refused.value)
    refuse_secrets(to_write, "source")


def test_what_holds_no_secret_is_taken():
    urls = ["https://h:8/a@b.onnx?download=true&raw", "hf://owner/repo@main", "models:/m@champion", "what?.onnx"]
    refuse_secrets([*urls, "https://h/n.onnx?${query}"], "source")
    with pytest.raises(OctavoError, match=r"source\.4"):
        refuse_secrets([*urls, "https://h/n.onnx?query"], "source")


def login(request):
    return base64.b64decode(request.headers["Authorization"].removeprefix("Basic ")).decode()


def test_variables_are_filled_in_for_the_server_alone(host, tmp_path, monkeypatch):
    host.files["/n.onnx"] = b"model"
    url = host.url.replace("://", "://me:$PASS@") + "/n.onnx?token=${TOKEN}&$MORE"
    with pytest.raises(OctavoError, match="variable PASS, which is not set"):
        fetch(url, tmp_path)
    for name, value in {"PASS": "p@ss/%41#", "TOKEN": "a+b%3D", "MORE": "c=1&d=2"}.items():
        monkeypatch.setenv(name, value)
    assert fetch(url, tmp_path).read_bytes() == b"model"
    assert (login(host.requests[0]), host.requests[0].path) == ("me:p@ss/%41#", "/n.onnx?token=a%2Bb%3D&c=1&d=2")


def test_a_login_comes_from_netrc_and_a_refusal_says_so(host, tmp_path, monkeypatch):
    host.files["/n.onnx"], host.faults = b"model", [401]
    with pytest.raises(OctavoError, match=r"401.*\.netrc"):
        fetch(f"{host.url}/n.onnx", tmp_path)
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password SECRET\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    fetch(f"{host.url}/n.onnx", tmp_path)
    assert login(host.requests[-1]) == "me:SECRET"
