"""What the router gains over a plain Service, and what it costs."""
