"""Private copies of a repository, and the merge that brings their changes back."""
