"""The limits that a file must keep, the checks against them, the verdict, and what to do after a failure."""
