"""Which of an artifact's files are served, and by which backend."""
