"""Each step as one function, for the commands and the pipeline alike."""
