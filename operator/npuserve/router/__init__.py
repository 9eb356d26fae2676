"""The router: HAProxy, and the process that keeps it in step with a namespace's models.

It has no access to the Kubernetes API. Run it with `python -m npuserve.router`.
"""
