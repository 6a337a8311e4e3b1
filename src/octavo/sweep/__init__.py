"""Trying a grid of settings, in DVC's queue or on Ray, and choosing among the results."""
