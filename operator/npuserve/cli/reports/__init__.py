"""What `status` reports of every model."""
