"""One function for each stage of the pipeline, with files in and files out."""
