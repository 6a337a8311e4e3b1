"""Timing on another machine, through ssh."""
