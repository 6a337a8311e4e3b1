"""tinygrad. `runner` works in the caller's process; the modules that import tinygrad, in the worker's alone."""
