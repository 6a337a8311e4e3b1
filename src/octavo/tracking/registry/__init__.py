"""Registered versions, their cards, and the aliases that say which one to ship."""
