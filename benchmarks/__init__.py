"""Measurements behind the figures in docs/. Run them from the repository's root, as `python -m benchmarks.NAME`."""

import os

# The peers' switches for their telemetry, which must be set before they are imported.
os.environ.update(NNCF_CI="1", CI="true", ORT_DISABLE_TELEMETRY="1")
