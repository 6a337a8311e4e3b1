"""Scores and their intervals, whatever task they serve."""
