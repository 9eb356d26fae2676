"""The bodies of the health routes, which the activator gives too while a model sleeps."""

Body = dict[str, str | bool]


def live(is_live: bool) -> Body:
    return {"live": is_live}


def ready(is_ready: bool) -> Body:
    return {"ready": is_ready}


def model_ready(name: str, is_ready: bool) -> Body:
    return {"name": name, "ready": is_ready}


def root(is_live: bool, is_ready: bool) -> Body:
    """For load balancers. KServe's v1 client reads `status`."""
    return {"status": "alive" if is_live else "dead", "ready": is_ready}
