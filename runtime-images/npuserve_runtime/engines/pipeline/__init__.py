"""Python stages and compiled stages, composed in one `forward`."""
