"""Transcript widgets and dialogs, shared by the terminal app and by extensions."""
