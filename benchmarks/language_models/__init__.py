"""What the sidecar and the router cost a language model, and what prefix routing gains."""
