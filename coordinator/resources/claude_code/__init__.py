"""Applies the guards in a project's Claude Code settings to all agents."""
