"""Runs a program as a cluster on this machine, in a network of its own.

    python -m sqlrec_runtime.cluster EVENTS_FD

Its orders are one line of stdin. When stdin closes, it ends, and its members with it.
"""

import json
import os
import sys

from sqlrec_runtime.cluster.isolation import enter_private_network


def main() -> None:
    enter_private_network()  # Before any import starts a thread
    from sqlrec_runtime.cluster.supervisor import Supervisor
    from sqlrec_runtime.worker import warm_up

    with os.fdopen(int(sys.argv[1]), "w", buffering=1) as pipe:
        supervisor = Supervisor(json.loads(sys.stdin.readline()), pipe)
        warm_up()
        supervisor.run()
    os._exit(0)


if __name__ == "__main__":
    main()
