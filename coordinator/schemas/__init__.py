"""Answers that are JSON and match a schema, for print mode and for children."""
