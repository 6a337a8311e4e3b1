"""Scoring, timing and profiling a file, and the `Result` that holds what was found."""
