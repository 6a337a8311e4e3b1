"""Decoding, scoring and drawing, one module a task."""
