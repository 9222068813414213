"""Runs a generated training program as a cluster of processes on this machine.

    python -m sqlrec_runtime.cluster EVENTS_FD

The first line of stdin is the JSON of supervisor.py's `Orders`. Progress updates are written to the
file descriptor EVENTS_FD. The cluster runs in a private network namespace. When stdin closes, this
process ends, and the cluster's processes with it.
"""

import json
import os
import sys

from sqlrec_runtime.cluster.isolation import enter_private_network


def main() -> None:
    enter_private_network()  # It needs a single thread, and the imports below start more.
    from sqlrec_runtime.cluster.supervisor import Supervisor
    from sqlrec_runtime.worker import warm_up

    with os.fdopen(int(sys.argv[1]), "w", buffering=1) as pipe:
        supervisor = Supervisor(json.loads(sys.stdin.readline()), pipe)
        warm_up()
        supervisor.run()
    os._exit(0)


if __name__ == "__main__":
    main()
