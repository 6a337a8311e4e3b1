"""What the commands for one model, and the Python API, do."""
