"""Runs the jobs of `subagents run`, `fix` and `workflow`, each in a session of its own."""
