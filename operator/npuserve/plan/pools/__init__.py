"""Members of a ModelPool: their revisions roll like any model's, on their pool's pods."""
