"""The plan, and the DVC stages that carry it out."""
