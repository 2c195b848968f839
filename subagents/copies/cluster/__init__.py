"""Private copies on the workers of a Dask cluster.

Agent loops, keys and transcripts stay on the coordinator's machine.
"""
