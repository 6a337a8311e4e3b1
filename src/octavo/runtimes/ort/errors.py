"""The errors of ONNX and its runtime, cut down to what a user can act on."""

import re

_STATUS = r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from .*? failed:"
_CPP_LOCATION = r"\S+\.(cc|h|cpp):\d+:? (.*?\)( const)?( \[with .*?\])? (?=[A-Z]))?"


def reason(error: BaseException) -> str:
    """The error's text on one line, without the status code and C++ source locations."""
    return " ".join(re.sub(f"{_STATUS}|{_CPP_LOCATION}", "", str(error)).split())[:400].rstrip(".")
