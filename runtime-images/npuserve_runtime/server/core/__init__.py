"""What a server does with a request, whichever protocol carried it."""
