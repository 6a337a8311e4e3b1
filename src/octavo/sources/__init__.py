"""Paths, URLs, hubs and archives, turned into local files."""
