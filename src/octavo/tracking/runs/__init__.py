"""A result as an MLflow run, and runs read back."""
