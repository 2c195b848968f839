"""Copies as real folders, which work everywhere."""
