"""Checks: commands that the host runs to learn whether work is right."""
