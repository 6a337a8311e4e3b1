"""DVC stages, the project template and sweeps."""
