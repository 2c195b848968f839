"""Runs inside the programs that a child starts."""
