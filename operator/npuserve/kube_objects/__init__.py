"""Where Kubernetes objects are found and what they say, for the controller and the CLI alike."""
