"""A real node, with containerd and runc, whose pods share a simulated GPU of 8 GiB."""

import contextlib
import os
import re
import subprocess
from pathlib import Path

import images
import pytest
from cluster import Rejected, wait_for
from pods import containers_of

PODS = "/api/v1/namespaces/default/pods"
# A container that is given this path keeps its memory until Node.release().
RELEASE = "/gpu/release"


def machine_state():
    """What a kubelet and its runtime change when they are free to."""
    sysctls = (
        "vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops"
        " kernel/keys/root_maxkeys kernel/keys/root_maxbytes kernel/hostname"
    ).split()
    names = re.compile("kube|k8s|containerd|runc|cni|^pods$|^[0-9a-f]{64}$")
    folders = "/run", "/var/lib", "/var/log", "/opt", "/etc", "/usr/libexec"
    paths = [path for folder in folders for path in Path(folder).glob("*")]
    paths += [Path(folder) for folder, _, _ in os.walk("/sys/fs/cgroup")]
    mounts = Path("/proc/self/mounts").read_text().splitlines()
    return (
        {name: Path("/proc/sys", name).read_text() for name in sysctls},
        sorted(path for path in paths if names.search(path.name)),
        [line for line in mounts if names.search(line) or line.split()[1] in ("/", "/sys")],
    )


class Node:
    def __init__(self, cluster, folder):
        self.cluster, self.folder = cluster, folder
        self.gpu = None

    @contextlib.contextmanager
    def new_card(self, name):
        """Gives the pods started inside a card of their own, and removes them afterwards."""
        self.gpu = self.folder / "cards" / name
        self.gpu.mkdir(parents=True)
        (self.gpu / "card").touch()
        (self.gpu / "card").chmod(0o666)
        try:
            yield self
        finally:
            self.release()
            self.cluster.request("DELETE", PODS + "?gracePeriodSeconds=0")

    def release(self):
        (self.gpu / Path(RELEASE).name).touch()

    def place(self, pod):
        """Does the work of the scheduler, the network plugin and the device plugin."""
        spec = pod["spec"]
        spec.update(nodeName="localhost", hostNetwork=True, restartPolicy="Never")
        spec.setdefault("volumes", []).append({"name": "gpu", "hostPath": {"path": str(self.gpu)}})
        for container in containers_of(pod):
            container.get("resources", {}).get("limits", {}).pop("nvidia.com/gpu", None)
            container.setdefault("volumeMounts", []).append({"name": "gpu", "mountPath": "/gpu"})
            container["env"] = container.get("env", []) + [
                {"name": "GPUSIM_CARD", "value": "/gpu/card"},
                {"name": "GPUSIM_NVML", "value": "host-pids"},
            ]
        return pod

    def start(self, pod):
        self.cluster.create(self.place(pod))

    def log(self, pod, container="main"):
        try:
            return self.cluster.request("GET", f"{PODS}/{pod}/log?container={container}")
        except Rejected:
            return ""

    def taken(self, pod, container="main"):
        """Waits for the container's job, and returns the MiB that it got."""
        wait_for(
            lambda: "took" in self.log(pod, container) or self.has_ended(pod), f"{pod}/{container}"
        )
        found = re.search(r"took (\d+) MiB", self.log(pod, container))
        assert found, (self.log(pod, container), self.status(pod))
        return int(found[1])

    def status(self, pod):
        return self.cluster.request("GET", f"{PODS}/{pod}")["status"]

    def has_ended(self, pod):
        return self.status(pod)["phase"] in ("Succeeded", "Failed")

    def outcome(self, pod):
        wait_for(lambda: self.has_ended(pod), f"{pod} to end")
        return self.status(pod)["phase"]


@contextlib.contextmanager
def running_node(cluster, folder):
    if Path("/proc/self/uid_map").read_text().split() != ["0", "0", "4294967295"]:
        pytest.skip("running containers as several users needs root")
    before = machine_state()
    images.build(folder)
    (folder / "kubeconfig").write_text((cluster.folder / "kubeconfig").read_text())
    with open(folder / "node.log", "w") as log:
        process = subprocess.Popen(
            [images.NODE / "sandbox", folder, images.NODE / "boot"],
            env=cluster.env,
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
        )

    def is_registered():
        assert process.poll() is None, (folder / "node.log").read_text()
        return cluster.request("GET", "/api/v1/nodes")["items"]

    try:
        wait_for(is_registered, f"the kubelet, whose log is {folder}/node.log")
        yield Node(cluster, folder)
    finally:
        process.stdin.close()
        try:
            process.wait(60)
        finally:
            process.kill()
    assert machine_state() == before, "the node has changed this machine"
