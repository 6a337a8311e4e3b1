"""MLflow runs, the registry and its aliases."""
