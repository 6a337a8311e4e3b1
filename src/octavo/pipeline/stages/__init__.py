"""The stages of dvc.yaml. `per_model.py` has those of one model, and each of the others has a module."""
