"""usage: python -m hack.cluster {up [RUNTIME...], build [RUNTIME...], start, down}"""

import sys

from hack.cluster import lifecycle
from hack.common import progress, reporting_errors

with reporting_errors():
    match sys.argv[1:]:
        case ["up", *runtimes]:
            lifecycle.up(runtimes)
            progress("The cluster is up. Try: .cluster/run kubectl get nodes")
        case ["build", *runtimes]:
            lifecycle.build(runtimes)
        case ["start"]:
            lifecycle.start()
        case ["down"]:
            lifecycle.down()
        case _:
            sys.exit(__doc__)
