"""The Kubernetes programs that the tests run, and how they are called."""

import json
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from projector.sandbox import programs

ROOT = Path(__file__).parents[2]
CHART = ROOT / "charts" / "eventprojection"
KUBERNETES = "1.34"
_PACKAGES = {
    "etcd": "etcd",
    "coredns": "coredns",
    "kind": "kubernetes-kind",
    "kubectl": f"kubernetes-client={KUBERNETES}",
    "kubelet": f"kubernetes-node={KUBERNETES}",
    "kube-proxy": f"kubernetes-node={KUBERNETES}",
    "kube-apiserver": f"kubernetes-server={KUBERNETES}",
    "kube-controller-manager": f"kubernetes-server={KUBERNETES}",
    "kube-scheduler": f"kubernetes-server={KUBERNETES}",
}


def program(name):
    package = _PACKAGES[name]
    return programs.fetch(package.partition("=")[0], package) / name


def helm_program(major):
    return programs.fetch(f"helm{major}", f"kubernetes-helm={major}") / "helm"


class CommandFailed(Exception):
    pass


def run(*command, input=None, timeout=600, **options):
    words = [str(word) for word in command]
    result = subprocess.run(words, input=input, capture_output=True, text=True, timeout=timeout, **options)
    if result.returncode:
        raise CommandFailed(f"{' '.join(words)}\n{result.stdout[-4000:]}{result.stderr[-4000:]}")
    return result.stdout


def eventually(check, timeout=180, interval=0.5):
    """The first true result of `check`. Until the time is up, a failed assertion or command means "not yet"."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            result = check()
            assert result, f"{check} still gives {result!r} after {timeout} s"
            return result
        except (AssertionError, CommandFailed):
            if time.monotonic() > deadline:
                raise
        time.sleep(interval)


def condition(resource, kind):
    found = [each for each in resource["status"].get("conditions", []) if each["type"] == kind]
    return found[0] if found else {"status": None, "reason": None, "message": ""}


@dataclass(frozen=True)
class Kube:
    """One namespace of one cluster. The kubeconfig is always named, so the user's own is never touched."""

    kubeconfig: Path
    enter: tuple = ()
    """The words that put a command where it can reach the API server."""
    namespace: str = "default"

    def command(self, *arguments):
        options = [f"--kubeconfig={self.kubeconfig}", f"--cache-dir={programs.cache_dir() / 'kubectl'}"]
        return [*self.enter, program("kubectl"), *options, f"--namespace={self.namespace}", *arguments]

    def __call__(self, *arguments, input=None):
        return run(*self.command(*arguments), input=input)

    def helm(self, major, *arguments):
        options = [f"--kubeconfig={self.kubeconfig}", f"--namespace={self.namespace}"]
        return run(*self.enter, helm_program(major), *options, *arguments)

    def new_namespace(self, name):
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        manifest = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}
        self("create", "-f-", input=json.dumps(manifest))
        return Kube(self.kubeconfig, self.enter, name)

    def apply(self, *manifests):
        self("apply", "-f-", input=json.dumps({"apiVersion": "v1", "kind": "List", "items": manifests}))

    def patch(self, kind, name, patch, *options):
        self("patch", kind, name, "--type=merge", f"--patch={json.dumps(patch)}", *options)

    def get(self, kind, name):
        return json.loads(self("get", kind, name, "-ojson"))

    def items(self, kinds, selector=""):
        return json.loads(self("get", kinds, f"--selector={selector}", "-ojson"))["items"]

    def children(self, projection, kinds="deploy,svc,cm,pdb,netpol,secret,job,pod"):
        return self.items(kinds, f"eventprojection.dev/projection={projection}")

    def events(self, projection):
        """Only those about the resource itself. The API server sometimes posts its own about a new Service."""
        found = json.loads(self("get", "events", f"--field-selector=involvedObject.name={projection}", "-ojson"))
        ours = [event for event in found["items"] if event["involvedObject"]["kind"] == "EventProjection"]
        return sorted(ours, key=lambda event: int(event["metadata"]["resourceVersion"]))

    def wait_for(self, projection, kind, reason=None, status="True", timeout=180):
        """The resource, once its status reflects its spec and shows this condition."""

        def shown():
            resource = self.get("evp", projection)
            found = condition(resource, kind)
            assert resource["status"]["observedGeneration"] == resource["metadata"]["generation"], resource["status"]
            assert (found["status"], found["reason"]) == (status, reason or found["reason"]), resource["status"]
            return resource

        return eventually(shown, timeout)


def projection(name, **spec):
    defaults = {"kafka": {"bootstrapServers": "kafka:9092"}, "sources": [{"topic": name}]}
    return {
        "apiVersion": "eventprojection.dev/v1alpha1",
        "kind": "EventProjection",
        "metadata": {"name": name},
        "spec": defaults | spec,
    }
