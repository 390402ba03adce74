"""The passes. Each is a function from a `Graph` to a new `Graph`; `pipeline.py` has their order."""
