"""Copies as overlay mounts, where the system allows a namespace."""
