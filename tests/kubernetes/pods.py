"""Builds pods, and reads them."""

LIMIT = {"gpucap/limit": "4Gi"}
RESTRICTED = {
    "runAsNonRoot": True,
    "allowPrivilegeEscalation": False,
    "readOnlyRootFilesystem": True,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}


def container(name="main", image="job", **fields):
    return {"name": name, "image": f"localhost/{image}:test", **fields}


def pod(annotations=None, *containers, name="test", labels=None, **spec):
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "annotations": annotations, "labels": labels},
        "spec": {"containers": list(containers) or [container()], **spec},
    }


def copy_of(original, annotations):
    """A new pod from the spec of one that has been admitted."""
    return {**pod(annotations), "spec": original["spec"]}


def containers_of(pod):
    return pod["spec"].get("initContainers", []) + pod["spec"]["containers"]


def quotas(pod):
    """The quotas of each container that has any, such as "4Gi" or "4Gi and 0.25"."""
    installers = [c for c in containers_of(pod) if c["name"] == "gpucap-install"]
    env = {e["name"]: e["value"] for c in installers for e in c["env"]}
    lines = env.get("QUOTAS", "").replace("$(MANIFEST_QUOTAS)", env.get("MANIFEST_QUOTAS", ""))
    values = " and ".join(line.split("=")[1] for line in lines.splitlines())
    return {
        container["name"]: values
        for container in containers_of(pod)
        if {"gpucap-lib", "gpucap-quota"} <= {m["name"] for m in container.get("volumeMounts", [])}
    }


def workload(kind, annotations):
    template = pod(annotations, labels={"app": "a"}, name=None)
    template = {"metadata": template["metadata"], "spec": template["spec"]}
    version, spec = "apps/v1", {"selector": {"matchLabels": {"app": "a"}}, "template": template}
    if kind == "ReplicationController":
        version, spec = "v1", {"template": template}
    elif kind.endswith("Job"):
        template["spec"]["restartPolicy"] = "Never"
        version, spec = "batch/v1", {"template": template}
        if kind == "CronJob":
            spec = {"schedule": "@daily", "jobTemplate": {"spec": spec}}
    return {"apiVersion": version, "kind": kind, "metadata": {"name": "work"}, "spec": spec}
