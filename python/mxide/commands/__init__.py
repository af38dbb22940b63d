"""The commands of `python -m mxide`."""
