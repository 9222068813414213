"""A real etcd, API server and Job controller, on loopback. There is no node, so no pod runs."""

import json
import os
import secrets
import shutil
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import urllib3
from kubernetes import client, config

from servers import reserved_port, unavailable
from support import ROOT, wait_until


class ControlPlane:
    def __init__(self, kubeconfig):
        self.kubeconfig = kubeconfig
        self.client = config.new_client_from_config(str(kubeconfig))
        self.core = client.CoreV1Api(self.client)

    def is_ready(self):
        with suppress(urllib3.exceptions.HTTPError, client.ApiException):
            return self.core.read_namespace("default", _request_timeout=2)
        return False

    def new_namespace(self):
        """It admits only pods that meet the strictest Pod Security Standard."""
        name = f"test-{secrets.token_hex(3)}"
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        self.core.create_namespace({"metadata": {"name": name, "labels": labels}})
        self.core.create_namespaced_service_account(name, {"metadata": {"name": "default"}})
        return name

    def pods(self, namespace):
        pods = self.core.list_namespaced_pod(namespace).items
        return [pod for pod in pods if not pod.metadata.deletion_timestamp]

    def objects(self, namespace):
        lists = (
            client.BatchV1Api(self.client).list_namespaced_job,
            client.NetworkingV1Api(self.client).list_namespaced_network_policy,
            self.core.list_namespaced_service,
            self.core.list_namespaced_pod,
        )
        replies = [each(namespace) for each in lists]
        return sorted(reply.kind.removesuffix("List") for reply in replies for _ in reply.items)

    def report(self, pod, phase, **state):
        """Sets a pod's status, as a kubelet would."""
        container = {"name": "sqlrec", "image": "", "imageID": "", "state": state}
        container |= {"ready": False, "restartCount": 0}
        status = {"status": {"phase": phase, "containerStatuses": [container]}}
        self.core.patch_namespaced_pod_status(pod.metadata.name, pod.metadata.namespace, status)


@contextmanager
def control_plane(folder):
    places = [os.environ.get("SQLREC_TEST_PROGRAMS", ROOT / "build/servers/bin")]
    path = os.pathsep.join(map(str, [*places, os.environ["PATH"]]))
    names = ("etcd", "kube-apiserver", "kube-controller-manager")
    programs = {name: shutil.which(name, path=path) for name in names}
    if not all(programs.values()):
        unavailable(f"SQLREC_TEST_PROGRAMS does not name a folder with {', '.join(names)}")
    etcd, peers, port = (reserved_port() for _ in range(3))
    kubeconfig = _write_credentials(folder, port)

    with ExitStack() as stack:

        def start(name, **flags):
            arguments = [f"--{flag.replace('_', '-')}={value}" for flag, value in flags.items()]
            log = stack.enter_context((folder / f"{name}.log").open("w"))
            process = subprocess.Popen([programs[name], *arguments], cwd=folder, stderr=log)
            stack.callback(process.wait)
            stack.callback(process.kill)

        start(
            "etcd",
            listen_client_urls=f"http://127.0.0.1:{etcd}",
            advertise_client_urls=f"http://127.0.0.1:{etcd}",
            listen_peer_urls=f"http://127.0.0.1:{peers}",
            unsafe_no_fsync="true",
        )
        start(
            "kube-apiserver",
            etcd_servers=f"http://127.0.0.1:{etcd}",
            bind_address="127.0.0.1",
            advertise_address="127.0.0.1",
            endpoint_reconciler_type="none",
            secure_port=port,
            tls_cert_file="server.crt",
            tls_private_key_file="server.key",
            token_auth_file="tokens.csv",
            authorization_mode="RBAC",
            service_account_issuer="sqlrec-tests",
            service_account_key_file="server.key",
            service_account_signing_key_file="server.key",
            service_cluster_ip_range="198.51.100.0/24",
        )
        plane = ControlPlane(kubeconfig)
        wait_until(plane.is_ready)
        start(
            "kube-controller-manager",
            kubeconfig=kubeconfig,
            controllers="job,garbagecollector",
            leader_elect="false",
            secure_port=0,
        )
        yield plane


def _write_credentials(folder: Path, port):
    certify = "openssl req -x509 -newkey rsa:2048 -nodes -keyout server.key -out server.crt"
    certify += " -days 1 -subj /CN=tests -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(certify.split(), cwd=folder, check=True, capture_output=True)
    token = secrets.token_hex()
    (folder / "tokens.csv").write_text(f"{token},tester,1,system:masters\n")
    cluster = {
        "server": f"https://127.0.0.1:{port}",
        "certificate-authority": str(folder / "server.crt"),
    }
    settings = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    (folder / "kubeconfig").write_text(json.dumps(settings))
    return folder / "kubeconfig"
