"""The built-in tools, and the workspace that they act through."""
