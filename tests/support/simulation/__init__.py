"""A model of Kubernetes for driving the reconciler through many histories, in virtual time.

It stands in for no end-to-end test: those run the same scenarios on a real cluster.
"""
