"""Octavo: smaller, faster vision models, and the evidence of what that cost."""
