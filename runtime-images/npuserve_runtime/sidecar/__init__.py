"""The proxy in front of a language model's engine. It owns the ports, key, queue and drain."""
