"""Data set layouts, images and preprocessing."""
