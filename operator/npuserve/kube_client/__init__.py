"""Talks to the API server, for the controller and the command line alike."""
