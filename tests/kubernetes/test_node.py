"""Pods that really run, on one simulated card of 8 GiB."""

import json
import re

import pytest
import yaml
from cluster import SHIPPED, recipe
from images import HAMIS_LIBRARY, OWN_PRELOAD
from kubelet import RELEASE
from pods import LIMIT, RESTRICTED, container, pod

CONTEXT = 300
ANNOUNCEMENT = "the container's own preload"


def job(mib, name="main", image="job", hold=False, **fields):
    env = [{"name": "GPUCAP_RESERVE", "value": "0"}] + fields.pop("env", [])
    command = ["/bin/job", str(mib)] + [RELEASE] * hold
    return container(name, image, command=command, env=env, **fields)


def from_manifest(text, name, mib):
    manifest = yaml.safe_load(text)
    manifest["metadata"]["name"] = name
    (main,) = manifest["spec"]["containers"]
    main.update(name="main", image="localhost/job:test", command=["/bin/job", str(mib), RELEASE])
    return manifest


def share_the_card(node, text, prefix):
    """The outcomes of a pod that wants 7 GiB, and of one that then wants 2.5 GiB."""
    names = f"{prefix}-greedy", f"{prefix}-innocent"
    for name, mib in zip(names, (7168, 2560)):
        manifest = node.place(from_manifest(text, name, mib))
        # Their /dev/shm and their user are the same, and their quotas still must not be.
        manifest["spec"]["hostIPC"] = True
        command = recipe("The plain manifest", "sh").replace("tools/kubernetes/pod.yaml", "-")
        node.cluster.run("sh", "-ec", command, input=json.dumps(manifest))
        node.taken(name)
    node.release()
    return [node.outcome(name) for name in names]


def test_only_the_greedy_pod_fails(node):
    assert share_the_card(node, recipe("A pod", "yaml"), "chart") == ["Failed", "Succeeded"]
    assert "shared limit of 4.00 GiB (gpucap/limit=4Gi)" in node.log("chart-greedy")
    assert node.log("chart-innocent") == "took 2560 MiB\n"


def test_without_the_annotation_the_innocent_pod_fails(node):
    text = recipe("A pod", "yaml").replace("gpucap/limit: 4Gi", "")
    assert share_the_card(node, text, "bare") == ["Succeeded", "Failed"]


def test_the_plain_manifest_fails_only_the_greedy_pod(node):
    text = (SHIPPED / "pod.yaml").read_text().replace("REGISTRY", "localhost")
    assert share_the_card(node, text, "plain") == ["Failed", "Succeeded"]
    assert "shared limit of 4.00 GiB" in node.log("plain-greedy")


def test_containers_of_different_users_share_one_quota(node):
    def as_user(uid):
        return {"securityContext": {**RESTRICTED, "runAsUser": uid}}

    # The main container starts once the sidecar has its memory.
    sidecar = container(
        "sidecar",
        command=["/bin/sh", "-c", f"job 1024 {RELEASE} >/dev/shm/out"],
        restartPolicy="Always",
        **as_user(1001),
    )
    wait = container(
        "wait",
        command=["/bin/sh", "-c", "until [ -s /dev/shm/out ]; do sleep 0.1; done"],
        **as_user(1002),
    )
    main = job(2816, **as_user(1003))
    first = job(2816, "alone", **as_user(1003))
    node.start(
        pod({"gpucap/fraction": "50%"}, main, name="users", initContainers=[first, sidecar, wait])
    )
    assert node.taken("users", "alone") == 2816
    # The sidecar's 1024 MiB and two contexts leave less than this.
    assert 1024 < node.taken("users") <= 4096 - 1024 - 2 * CONTEXT
    assert "shared limit of 4.00 GiB" in node.log("users")


def test_a_containers_processes_share_the_quota(node):
    script = f"job 2048 {RELEASE} | {{ read first; job 2048; }}"
    main = container(command=["/bin/sh", "-c", script])
    node.start(
        pod({"gpu-memory": "4096"}, main, name="processes", securityContext={"runAsUser": 0})
    )
    assert 0 < node.taken("processes") <= 2048 - 2 * CONTEXT


@pytest.mark.parametrize(
    "name, annotations, env, source",
    [
        ("fraction", {"gpucap/limit": "6Gi", "gpu-fraction": "0.25"}, {}, "gpu-fraction=0.25"),
        ("memory", {"gpucap/fraction": "1", "gpu-memory": "2048"}, {}, "gpu-memory=2048Mi"),
        ("lower", {"gpucap/limit": "2Gi", "gpu-fraction": "0.75"}, {}, "gpucap/limit=2Gi"),
        ("hami", LIMIT, {"CUDA_DEVICE_MEMORY_LIMIT_0": "2048m"}, "CUDA_DEVICE_MEMORY_LIMIT_0"),
        (
            "own",
            {"gpu-fraction": "0.25"},
            {"GPUCAP_QUOTA": "8G", "GPUCAP_QUOTA_DIR": "/dev/shm/own", "GPUCAP_LIMIT": "8G"},
            "gpu-fraction=0.25",
        ),
    ],
)
def test_a_schedulers_share_is_lowered_and_never_raised(node, name, annotations, env, source):
    env = [{"name": variable, "value": value} for variable, value in env.items()]
    node.start(pod(annotations, job(8192, env=env), name=f"share-{name}"))
    assert 1024 < node.taken(f"share-{name}") <= 2048 - CONTEXT
    assert f" of 2.00 GiB ({source}" in node.log(f"share-{name}")


# As an SSH server starts the ranks of an MPI job. The two variables are the simulator's.
WITHOUT_VARIABLES = "/bin/env -i GPUSIM_CARD=/gpu/card GPUSIM_NVML=host-pids /bin/job"


def test_processes_with_an_empty_environment_share_the_quota(node):
    script = f"{WITHOUT_VARIABLES} 2048 {RELEASE} | {{ read first; {WITHOUT_VARIABLES} 2048; }}"
    node.start(pod(LIMIT, container(command=["/bin/sh", "-c", script]), name="empty"))
    assert 0 < node.taken("empty") <= 2048 - 2 * CONTEXT
    assert "shared limit of 4.00 GiB" in node.log("empty")


def test_without_hamis_variables_the_pods_quota_still_holds(node):
    share = [{"name": "CUDA_DEVICE_MEMORY_LIMIT_0", "value": "2048m"}]
    main = container(command=[*WITHOUT_VARIABLES.split(), "8192"], env=share)
    node.start(pod(LIMIT, main, name="no-share"))
    assert 0 < node.taken("no-share") <= 4096 - CONTEXT
    assert "shared limit of 4.00 GiB (gpucap/limit=4Gi)" in node.log("no-share")


def test_hamis_preload_is_kept(node):
    def under_hami(name, **fields):
        command = [*WITHOUT_VARIABLES.split(), "8192"]
        return container(name, "job-with-hami", command=command, **fields)

    isolators_mounts = [
        {"name": "vgpu", "mountPath": "/usr/local/vgpu"},
        {"name": "vgpu", "mountPath": "/etc/ld.so.preload", "subPath": "ld.so.preload"},
    ]
    # Fills the folder that KAI's isolator keeps on each node.
    script = "cp /usr/local/vgpu/libvgpu.so /etc/ld.so.preload /mnt"
    fill = container(
        "fill",
        "job-with-hami",
        command=["/bin/sh", "-c", script],
        volumeMounts=[{"name": "vgpu", "mountPath": "/mnt"}],
    )
    node.start(
        pod(
            {**LIMIT, "gpucap/skip-containers": "fill"},
            under_hami("plugin", resources={"limits": {"nvidia.com/gpucores": 30}}),
            under_hami("isolator", volumeMounts=isolators_mounts),
            name="hami",
            initContainers=[fill],
            volumes=[{"name": "vgpu", "emptyDir": {}}],
        )
    )
    node.outcome("hami")
    for name in "plugin", "isolator":
        log = node.log("hami", name)
        assert log.count(ANNOUNCEMENT) == 1 and "shared limit of 4.00 GiB" in log, (name, log)
        assert "ld.so" not in log


def plain_manifest(name, mib, **installer):
    text = (SHIPPED / "pod.yaml").read_text().replace("REGISTRY", "localhost")
    manifest = from_manifest(text, name, mib)
    manifest["spec"]["initContainers"][0].update(installer)
    return manifest


def test_the_plain_manifests_quota_holds_beside_an_annotation(node):
    settings = {"metadata": {"name": "quotas"}, "data": {"QUOTAS": "gpucap/limit=1Gi"}}
    node.cluster.create({"apiVersion": "v1", "kind": "ConfigMap", **settings})
    key = {"configMapKeyRef": {"name": "quotas", "key": "QUOTAS"}}
    lower = "1.00 GiB (gpucap/limit=1Gi)"
    cases = {
        "value": ({"env": [{"name": "QUOTAS", "value": "gpucap/limit=1Gi"}]}, lower),
        "value-from": ({"env": [{"name": "QUOTAS", "valueFrom": key}]}, lower),
        "env-from": ({"env": [], "envFrom": [{"configMapRef": {"name": "quotas"}}]}, lower),
        "higher": ({}, "2.00 GiB (gpu-fraction=0.25)"),
    }
    for name, (installer, limit) in cases.items():
        manifest = plain_manifest(f"both-{name}", 8192, **installer)
        manifest["metadata"]["annotations"] = {"gpu-fraction": "0.25"}
        node.start(manifest)
        node.release()
        node.outcome(f"both-{name}")
        assert f"shared limit of {limit}" in node.log(f"both-{name}"), name


def test_an_annotation_holds_where_the_manifest_has_no_quota_after_all(node):
    settings = {"metadata": {"name": "unrelated"}, "data": {"TZ": "UTC"}}
    node.cluster.create({"apiVersion": "v1", "kind": "ConfigMap", **settings})
    absent = {"configMapKeyRef": {"name": "unrelated", "key": "QUOTAS", "optional": True}}
    cases = {
        "other-variables": {"env": [], "envFrom": [{"configMapRef": {"name": "unrelated"}}]},
        "absent-key": {"env": [{"name": "QUOTAS", "valueFrom": absent}]},
    }
    for name, installer in cases.items():
        manifest = plain_manifest(name, 8192, **installer)
        manifest["metadata"]["annotations"] = {"gpu-fraction": "0.25"}
        node.start(manifest)
        node.release()
        node.outcome(name)
        assert "shared limit of 2.00 GiB (gpu-fraction=0.25)" in node.log(name), name


def test_the_plain_manifests_mount_for_hami_wins_over_hamis_own(node):
    manifest = plain_manifest("plain-hami", 8192)
    comment = re.search(
        r"mountPath: (\S+) and subPath: (\S+)\.", (SHIPPED / "pod.yaml").read_text()
    )
    (main,) = manifest["spec"]["containers"]
    main["image"] = "localhost/job-with-hami:test"
    main["volumeMounts"][-1].update(mountPath=comment[1], subPath=comment[2])
    # It stands for the device plugin's, and comes last, where it would win at an equal path.
    hamis = node.gpu / "ld.so.preload"
    hamis.write_text(HAMIS_LIBRARY + "\n")
    manifest["spec"]["volumes"].append({"name": "hami", "hostPath": {"path": str(hamis)}})
    main["volumeMounts"].append({"name": "hami", "mountPath": "/etc/ld.so.preload"})
    node.start(manifest)
    node.release()
    node.outcome("plain-hami")
    log = node.log("plain-hami")
    assert ANNOUNCEMENT in log and "shared limit of 4.00 GiB" in log


def with_quotas(text):
    return [{"name": "QUOTAS", "value": text}]


@pytest.mark.parametrize("value", ["lots", "1"])
def test_a_malformed_quota_in_the_plain_manifest_grants_nothing(node, value):
    name = f"malformed-{value}"
    node.start(plain_manifest(name, 64, env=with_quotas(f"gpucap/limit={value}")))
    node.release()
    assert node.outcome(name) == "Failed"
    assert f"gpucap/limit={value} is invalid" in node.log(name)


def test_the_plain_manifest_does_not_start_with_an_empty_quota(node):
    node.start(plain_manifest("blank", 64, env=with_quotas("")))
    node.release()
    assert node.outcome("blank") == "Failed"
    (installer,) = node.status("blank")["initContainerStatuses"]
    message = installer["state"]["terminated"]["message"]
    assert "QUOTAS: is empty, so gpucap has no quota" in message


def test_a_manifest_may_give_its_quota_in_a_containers_settings(node):
    manifest = plain_manifest("in-settings", 8192, env=[])
    manifest["spec"]["containers"][0]["env"] = [{"name": "GPUCAP_QUOTA", "value": "4Gi"}]
    node.start(manifest)
    node.release()
    node.outcome("in-settings")
    assert "of 4.00 GiB (GPUCAP_QUOTA=4Gi)" in node.log("in-settings")
    assert "QUOTAS is not set" in node.log("in-settings", "gpucap-install")


def test_init_containers_are_held_and_skipped_containers_are_not(node):
    init = container("init", command=["/bin/sh", "-c", "job 5120 || true"])
    annotations = {**LIMIT, "gpucap/skip-containers": "main"}
    node.start(pod(annotations, job(5120), name="init", initContainers=[init]))
    assert 0 < node.taken("init", "init") < 4096
    assert node.taken("init") == 5120


def test_own_preloads_are_kept(node):
    settings = {"metadata": {"name": "preload"}, "data": {"LD_PRELOAD": OWN_PRELOAD}}
    node.cluster.create({"apiVersion": "v1", "kind": "ConfigMap", **settings})
    literal = [{"name": "LD_PRELOAD", "value": OWN_PRELOAD}]
    key = {"configMapKeyRef": {"name": "preload", "key": "LD_PRELOAD"}}
    referred = [{"name": "LD_PRELOAD", "valueFrom": key}]
    mount = {"name": "own", "mountPath": "/etc/ld.so.preload", "subPath": "LD_PRELOAD"}
    containers = [
        job(8192, "value", env=literal),
        job(8192, "value-from", env=referred),
        job(8192, "env-from", envFrom=[{"configMapRef": {"name": "preload"}}]),
        job(8192, "image", "job-with-variable"),
        job(8192, "mounted-file", volumeMounts=[mount]),
        job(8192, "named-file", "job-with-file"),
        job(8192, "named-value", env=literal),
        job(8192, "named-value-from", env=referred),
    ]
    hidden = job(8192, "hidden-file", "job-with-file")
    named = ", ".join(c["name"] for c in containers if c["name"].startswith("named"))
    node.start(
        pod(
            {**LIMIT, "gpucap/ld-preload-containers": named},
            *containers,
            hidden,
            name="preloads",
            volumes=[{"name": "own", "configMap": {"name": "preload"}}],
        )
    )
    node.outcome("preloads")
    for name in (c["name"] for c in containers):
        log = node.log("preloads", name)
        assert log.count(ANNOUNCEMENT) == 1 and "shared limit of 4.00 GiB" in log, (name, log)
        assert "ld.so" not in log
    # The one loss, which the docs state.
    log = node.log("preloads", "hidden-file")
    assert ANNOUNCEMENT not in log and "shared limit of 4.00 GiB" in log


def test_the_quota_holds_if_an_optional_preload_is_absent(node):
    key = {"configMapKeyRef": {"name": "absent", "key": "LD_PRELOAD", "optional": True}}
    main = job(8192, env=[{"name": "LD_PRELOAD", "valueFrom": key}])
    node.start(pod({**LIMIT, "gpucap/ld-preload-containers": "main"}, main, name="optional"))
    assert 0 < node.taken("optional") <= 4096 - CONTEXT


def test_musl_and_static_containers_run_as_before(node):
    hello = {"command": ["/bin/hello"]}
    plain_preload = [{"name": "LD_PRELOAD", "value": "/.gpucap/lib/libgpucap.so"}]
    node.start(
        pod(
            {**LIMIT, "gpucap/ld-preload-containers": "musl-named"},
            container("musl", "musl", **hello),
            container("musl-named", "musl", **hello),
            container("static", "static", command=["/bin/sh", "-c", "echo hello"]),
            container("musl-preloaded", "musl", env=plain_preload, **hello),
            name="others",
        )
    )
    node.outcome("others")
    statuses = node.status("others")["containerStatuses"]
    codes = {status["name"]: status["state"]["terminated"]["exitCode"] for status in statuses}
    # The last shows why the policy does not simply set LD_PRELOAD.
    assert codes == {"musl": 0, "musl-named": 0, "static": 0, "musl-preloaded": 127}
    for name in "musl", "musl-named", "static":
        assert node.log("others", name) == "hello\n"
