"""The kinds of thing that a server serves."""
