"""A one-node cluster from upstream's binaries, for root on Linux with no Docker.

It lives in private process, mount, network and host-name namespaces, and no link leads out of them.
"""

import os
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from tests.cluster.control_plane import SERVICE_RANGE, ControlPlane
from tests.cluster.tools import eventually, program, run

NEEDS = (
    "root on Linux with Debian's containerd, runc, containernetworking-plugins, iptables, iproute2, buildah, "
    "debootstrap and busybox-static"
)
PAUSE_IMAGE = "localhost/eventprojection-pause:test"
_CNI = Path("/usr/lib/cni")
_POD_RANGE = "10.88.0.0/16"
_GATEWAY_MAC = "02:00:0a:58:00:01"
"""A bridge with no address of its own takes the lowest of its ports', which changes as pods come and go. The other pods
then reach no Service until their ARP entries for the gateway expire, which can take most of a minute."""
_KERNEL_SETTINGS = (
    "vm/overcommit_memory",
    "vm/panic_on_oom",
    "kernel/panic",
    "kernel/panic_on_oops",
    "kernel/keys/root_maxkeys",
    "kernel/keys/root_maxbytes",
)


def possible():
    needed = ("containerd", "ctr", "runc", "iptables", "ip", "unshare", "nsenter", "buildah", "debootstrap", "busybox")
    return sys.platform == "linux" and os.geteuid() == 0 and _CNI.is_dir() and all(map(shutil.which, needed))


class Node(ControlPlane):
    address = "10.88.0.1"
    api_options = ("--kubelet-preferred-address-types=InternalIP",)

    def start(self):
        self.callback(shutil.rmtree, self.directory / "containerd", ignore_errors=True)
        self.callback(_remove_empty_cgroups)
        self._isolate()
        super().start()
        self._start_runtime()
        self._start_kubernetes()
        eventually(lambda: self.kube("wait", "--for=condition=Ready", "node/node", "--timeout=5s"))

    def load(self, archive):
        self._inside("ctr", "--namespace=k8s.io", "images", "import", archive)

    def stop(self, process):
        # Killing nsenter would leave its child running. The end of the namespaces ends both.
        self._holder.stdin.close()
        process.wait()

    def _inside(self, *command):
        return run(*self.enter, *command)

    def _isolate(self):
        # The namespaces' first process waits for the end of its input. So the node and every pod end with the
        # tests, even when those are killed.
        namespaces = ["--pid", "--mount", "--net", "--uts"]
        holder = self._holder = subprocess.Popen(
            ["unshare", *namespaces, "--fork", "--mount-proc", "--kill-child", "bash", "-c", "echo; read"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self.enter_context(holder)
        assert holder.stdout.readline(), "cannot make namespaces"
        self.enter = ("nsenter", f"--target={run('pgrep', '--parent', holder.pid).strip()}", *namespaces)

        self._inside("mount", "--make-rshared", "/")
        for private in ("/run", "/var/log", "/var/lib/cni", "/var/lib/kubelet"):
            self._inside("mount", "--mkdir", "--types=tmpfs", "tmpfs", private)
        for setting in _KERNEL_SETTINGS:  # The kubelet writes these, which would change the whole machine.
            real = Path("/proc/sys", setting)
            self._inside("mount", "--bind", self.write(f"sysctl/{real.name}", real.read_text()), real)
        self._inside("hostname", "node")
        for step in (
            "link set lo up",
            f"link add cni0 address {_GATEWAY_MAC} type bridge",
            f"address add {self.address}/16 dev cni0",
            "link set cni0 up",
            f"route add {SERVICE_RANGE} dev cni0",
        ):
            self._inside("ip", *step.split())

    def _start_runtime(self):
        addresses = {"type": "host-local", "subnet": _POD_RANGE, "routes": [{"dst": SERVICE_RANGE}]}
        bridge = {"type": "bridge", "bridge": "cni0", "isGateway": True, "hairpinMode": True, "ipam": addresses}
        network = self.write("cni/pods.conflist", {"cniVersion": "0.4.0", "name": "pods", "plugins": [bridge]})
        config = f"""
            version = 2
            root = "{self.directory / "containerd"}"
            [plugins."io.containerd.grpc.v1.cri"]
            sandbox_image = "{PAUSE_IMAGE}"
            restrict_oom_score_adj = true
            disable_hugetlb_controller = true
            cni = {{bin_dir = "{_CNI}", conf_dir = "{network.parent}"}}
        """
        self.spawn(Path(shutil.which("containerd")), f"--config={self.write('containerd.toml', config)}")
        eventually(lambda: self._inside("ctr", "version"))

    def _start_kubernetes(self):
        login = f"--kubeconfig={self.kube.kubeconfig}"
        alone = ("--leader-elect=false", "--secure-port=0")
        self.spawn(program("kube-controller-manager"), login, *alone, f"--root-ca-file={self.certificate}")
        self.spawn(program("kube-scheduler"), login, *alone)
        kubelet = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
            "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
            "authorization": {"mode": "AlwaysAllow"},
            "clusterDNS": [self.address],
            "clusterDomain": "cluster.local",
            "resolvConf": "",
            "cgroupsPerQOS": False,
            "enforceNodeAllocatable": [],
            "failSwapOn": False,
            "oomScoreAdj": 0,
            "imageGCHighThresholdPercent": 100,
            "evictionHard": {"memory.available": "100Mi"},
            "syncFrequency": "5s",  # How soon a pod sees a changed Secret.
        }
        self.spawn(
            program("kubelet"), login, f"--config={self.write('kubelet.json', kubelet)}", f"--node-ip={self.address}"
        )
        self.spawn(
            program("kube-proxy"),
            login,
            f"--cluster-cidr={_POD_RANGE}",
            "--oom-score-adj=0",
            "--conntrack-max-per-core=0",
            "--conntrack-tcp-timeout-established=0",
            "--conntrack-tcp-timeout-close-wait=0",
        )
        zone = f"kubernetes cluster.local {{\nkubeconfig {self.kube.kubeconfig} test\n}}"
        self.spawn(program("coredns"), "-conf", self.write("Corefile", f". {{\nbind {self.address}\n{zone}\n}}\n"))


def _remove_empty_cgroups():
    for pattern in ("*/k8s.io/*/", "k8s.io/*/", "*/k8s.io/", "k8s.io/"):
        for group in Path("/sys/fs/cgroup").glob(pattern):
            with suppress(OSError):  # One that is in use cannot be removed.
                group.rmdir()
