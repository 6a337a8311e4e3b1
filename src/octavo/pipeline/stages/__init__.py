"""One module a stage of dvc.yaml: files in, one call into `jobs`, files out."""
