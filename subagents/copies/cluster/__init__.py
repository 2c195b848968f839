"""Children's copies on the workers of a Dask cluster. Loops, keys and transcripts stay here."""
