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
    """The quota of each container that has one."""
    return {
        container["name"]: variable["value"]
        for container in containers_of(pod)
        for variable in container.get("env", [])
        if variable["name"] == "GPUCAP_QUOTA"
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
