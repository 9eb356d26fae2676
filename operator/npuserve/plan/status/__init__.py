"""What a plan has to say in the model's status."""
