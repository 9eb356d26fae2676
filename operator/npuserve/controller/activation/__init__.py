"""What scaling to zero needs: the activators, and their routes."""
