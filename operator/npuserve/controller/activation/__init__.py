"""What scaling to zero needs: the activators, their routes, and the NetworkPolicies."""
