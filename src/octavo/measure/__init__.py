"""Evaluation, timing, profile, intervals, the gate and its verdict."""
