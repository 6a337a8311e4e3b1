"""The validated spec and parameters, and the errors."""
