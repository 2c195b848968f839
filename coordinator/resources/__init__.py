"""What is read from the home and the project: settings, trust, context files, extensions."""
