"""A cluster on one machine opens no port to others, unless that is allowed by name.

Each test has a network namespace of its own, whose interface `outside` leads nowhere.
"""

import json
import subprocess
import sys

import pytest

NETWORK = """
ip link set lo up
ip link add outside type veth peer name other_end
ip address add 192.0.2.1/24 dev outside
ip link set outside up
"""
TRAIN = """SELECT n % 5 AS shop, n % 2 = 0 AS clicked FROM range(100) t(n)
    TO TRAIN LR WITH train.epoch = 1{} LABEL clicked INTO m"""
SERVER = """$0 out/1/program.py --worker_hosts 127.0.0.1:8655 --ps_hosts 127.0.0.1:8656 \
    --job_name ps"""


def run(script, *arguments):
    """Every process that the script starts ends with it."""
    command = ["unshare", "-rnpf", "--kill-child", "sh", "-ec", NETWORK + script, sys.executable]
    return subprocess.run([*command, *arguments], capture_output=True, text=True, timeout=300)


def listening_sockets(start):
    """Waits until the process listens or has ended. Returns the addresses, and its stderr."""
    done = run(f"""({start} || true; touch ended) >&2 &
        until [ -e ended ] || [ -n "$(ss -Hltn)" ]; do sleep 0.05; done
        ss -Hltn""")
    assert done.returncode == 0, done.stderr
    return [line.split()[3] for line in done.stdout.splitlines()], done.stderr


@pytest.mark.long
def test_a_server_for_local_hosts_is_refused_before_it_listens(db):
    db.compile(TRAIN.format(""), "out")
    addresses, printed = listening_sockets(SERVER)
    assert addresses == []
    assert "hosts are this machine" in printed and "SQLREC_ALLOW_OPEN_PORTS=1" in printed
    assert "Traceback" not in printed


def test_it_listens_on_every_interface_once_that_is_allowed(db):
    """This also shows that the refusal is needed: TensorFlow ignores the host that it is given."""
    db.compile(TRAIN.format(""), "out")
    addresses, _ = listening_sockets(f"SQLREC_ALLOW_OPEN_PORTS=1 {SERVER}")
    assert addresses in (["*:8656"], ["0.0.0.0:8656"])


def test_a_cluster_that_gets_no_namespace_is_refused_before_it_listens(db):
    db.compile(TRAIN.format(", train.num_workers = 2, train.num_ps = 1"), "out")
    # This limit is that of the test's own user namespace.
    forbid = "echo 0 > /proc/sys/user/max_net_namespaces"
    addresses, printed = listening_sockets(f"{forbid}; $0 out/1/program.py")
    assert addresses == []
    assert "no private network namespace" in printed and "SQLREC_ALLOW_OPEN_PORTS=1" in printed
    assert "Traceback" not in printed


# Each case's hosts, the role that starts, and whether it is refused
CASES = {
    "collective workers": ({"worker": ["localhost:1", "localhost:2"]}, "worker", True),
    "a chief": ({"chief": ["127.0.0.1:1"], "worker": ["127.0.0.2:2"]}, "chief", True),
    "its own address": ({"worker": ["192.0.2.1:1"], "ps": ["192.0.2.1:2"]}, "ps", True),
    "any address": ({"worker": ["0.0.0.0:1", ":2"]}, "worker", True),
    "only the evaluator is elsewhere": (
        {"worker": ["localhost:1", "localhost:2"], "evaluator": ["192.0.2.2:3"]},
        "worker",
        True,
    ),
    "two machines": ({"worker": ["192.0.2.1:1"], "ps": ["192.0.2.2:2"]}, "worker", False),
    "a name that is not yet known": ({"worker": ["192.0.2.1:1", "b.invalid:2"]}, "worker", False),
    "a lone worker": ({"worker": ["localhost:1"], "evaluator": ["localhost:2"]}, "worker", False),
    "an evaluator": ({"worker": ["localhost:1", "localhost:2"]}, "evaluator", False),
}
JUDGE = """
import json, sys
from sqlrec_runtime.errors import Error
from sqlrec_runtime.families.network.cluster.ports import refuse_open_ports
from sqlrec_runtime.spec.cluster import Member

for name, (hosts, role, _) in json.loads(sys.argv[1]).items():
    try:
        refuse_open_ports(Member(hosts, role, 0))
    except Error:
        print(name)
"""


@pytest.mark.parametrize(
    "before, is_guarded",
    [
        ("", True),
        ("export SQLREC_ALLOW_OPEN_PORTS=0", True),
        ("export SQLREC_ALLOW_OPEN_PORTS=1", False),
        ("ip link set outside down", False),
    ],
)
def test_which_clusters_are_refused(before, is_guarded):
    done = run(f'{before}\n$0 -c "$1" "$2"', JUDGE, json.dumps(CASES))
    assert done.returncode == 0, done.stderr
    refused = [name for name, (*_, is_refused) in CASES.items() if is_refused and is_guarded]
    assert done.stdout.splitlines() == refused
