"""An MLflow store: where it lies, how it is opened, and how it fails."""
