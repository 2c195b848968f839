"""A session and its children as one HTML page, with no script and no outside file."""
