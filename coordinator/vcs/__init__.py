"""Finding a repository, running git, our object store, and the one writer of the user's files."""
