"""A file as an MLflow model that loads and serves."""
