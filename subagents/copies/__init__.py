"""Private copies of a project: as overlay mounts, as real folders, or on a cluster's workers."""
