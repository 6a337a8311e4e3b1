"""Loading and running a model, one module a runtime."""
