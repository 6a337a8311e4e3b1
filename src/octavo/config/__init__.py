"""Specs, parameters and overrides, and the YAML and JSON that they are read from."""
