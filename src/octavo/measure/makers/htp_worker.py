"""Runs a file on HTP for `htp.py`. Each array in the two npz files holds the values of one port, for all feeds."""

import os
import sys
from importlib import import_module

import numpy as np


def main(model: str, feeds: str, out: str) -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    os.chdir(os.path.dirname(out))  # noqa: PTH120 - whatever the back end leaves behind goes with the scratch folder
    ort, qnn = import_module("onnxruntime"), import_module("onnxruntime_qnn")
    ort.disable_telemetry_events()
    ort.set_default_logger_severity(3)  # errors, which name the nodes that it refuses
    ort.register_execution_provider_library(qnn.EP_NAME, qnn.get_library_path())
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    devices = [each for each in ort.get_ep_devices() if each.ep_name == qnn.EP_NAME]
    options.add_provider_for_devices(
        devices, {"backend_path": qnn.get_qnn_htp_path(), "offload_graph_io_quantization": "0"}
    )
    session = ort.InferenceSession(model, options)
    session.disable_fallback()
    names = [each.name for each in session.get_inputs()]
    results = [
        session.run(None, dict(zip(names, feed, strict=True))) for feed in zip(*np.load(feeds).values(), strict=True)
    ]
    np.savez(out, *map(np.stack, zip(*results, strict=True)))


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except Exception as error:  # ONNX Runtime's errors share no narrower base
        sys.exit(str(error))
