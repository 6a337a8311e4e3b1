"""Statistics, ranges, rounding and placement."""
