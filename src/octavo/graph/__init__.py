"""ONNX passes, one a module, and model metadata."""

import logging

# These warn, with tracebacks, of steps that they skipped. Comparing outputs is what tells whether that mattered.
for _library in ("onnx_ir", "onnxscript"):
    logging.getLogger(_library).addHandler(logging.NullHandler())
