"""MLflow's UI, as `octavo ui` starts it."""
