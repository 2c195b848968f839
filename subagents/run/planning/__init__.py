"""Decides a child's role, model and tools, from what its caller asks for and is allowed."""
