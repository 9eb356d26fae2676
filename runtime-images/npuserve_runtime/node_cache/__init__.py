"""The node cache: a daemon that hands verified artifacts to pods through an inline CSI volume."""


def main(arguments: list[str]) -> None:
    # Fetchers import this package too, and need no gRPC.
    from npuserve_runtime.node_cache.daemon import run

    run(arguments)
