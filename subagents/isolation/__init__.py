"""Gives a child its private copy and saves its work. A run reaches this through `workspaces`."""
