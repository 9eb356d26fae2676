"""From the spec to stored revisions, and the Jobs that read their artifacts."""
