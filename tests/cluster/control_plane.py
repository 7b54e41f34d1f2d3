"""A real etcd and kube-apiserver. On their own they need no privileges and run no pods."""

import json
import secrets
import subprocess
from contextlib import ExitStack

from projector.sandbox.process import free_ports
from tests.cluster.tools import Kube, eventually, program, run

SERVICE_RANGE = "10.96.0.0/16"


class ControlPlane(ExitStack):
    address = "127.0.0.1"
    enter = ()
    api_options = ("--endpoint-reconciler-type=none",)

    def __init__(self, directory):
        super().__init__()
        self.directory = directory
        self.certificate = directory / "tls.crt"
        self.key = directory / "tls.key"

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def spawn(self, executable, *arguments):
        with (self.directory / f"{executable.name}.log").open("w") as log:
            command = [*self.enter, executable, *arguments]
            process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        self.callback(self.stop, process)

    def stop(self, process):
        process.kill()
        process.wait()

    def write(self, name, content):
        path = self.directory / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return path

    def kubeconfig(self, user, token, port=None):
        cluster = {
            "server": f"https://{self.address}:{port or self.port}",
            "certificate-authority": str(self.certificate),
        }
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": user, "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": user}}],
            "current-context": "test",
        }
        path = self.write(f"{user}.kubeconfig", config)
        path.chmod(0o600)
        return path

    def start(self):
        self.port, client, peer = free_ports(3)
        run(
            *("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2", "-subj", "/CN=kubernetes"),
            *("-addext", f"subjectAltName=IP:{self.address},IP:10.96.0.1", "-keyout", self.key),
            *("-out", self.certificate),
        )
        token = secrets.token_hex()
        self.kube = Kube(self.kubeconfig("admin", token), self.enter)
        self.spawn(
            program("etcd"),
            f"--data-dir={self.directory / 'etcd'}",
            f"--listen-client-urls=http://127.0.0.1:{client}",
            f"--advertise-client-urls=http://127.0.0.1:{client}",
            f"--listen-peer-urls=http://127.0.0.1:{peer}",
            "--unsafe-no-fsync",
        )
        self.spawn(
            program("kube-apiserver"),
            f"--etcd-servers=http://127.0.0.1:{client}",
            f"--bind-address={self.address}",
            f"--advertise-address={self.address}",
            f"--secure-port={self.port}",
            f"--tls-cert-file={self.certificate}",
            f"--tls-private-key-file={self.key}",
            f"--token-auth-file={self.write('tokens.csv', f'{token},admin,admin,system:masters')}",
            "--authorization-mode=RBAC",
            # As on OpenShift, where an owner reference needs a right of its own.
            "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
            f"--service-account-key-file={self.certificate}",
            f"--service-account-signing-key-file={self.key}",
            "--service-account-issuer=kubernetes",
            f"--service-cluster-ip-range={SERVICE_RANGE}",
            *self.api_options,
        )
        eventually(lambda: self.kube("get", "--raw=/readyz"))
