"""What the validating policies reject, and warn of."""

import json
import subprocess

import pytest
from cluster import BUILD, Rejected, collection, recipe, wait_for
from pods import LIMIT, container, pod, quotas, workload

VALUES = [
    *"4G 4Gi 4GiB 4gb 4096m 4096Mi 1.5G 1,5G .5g 4.G +4G 1T 512K 4Gbytes".split(),
    *"100B 100bytes 4294967296 1048576 0,500G 4,096M 1,500G 4,0960M".split(),
    *"4096 1048575 0 0G 0.0 -4G 0.5B 4P 4E 4Gii 4iB".split(),
    *"0.5 .5 0,5 1 1.0 1. +0.5 50% 100% 0.5% 1/3 2/2 1/+2 0,5/2 0,125 1,000".split(),
    *"50 1.01 101% 0% 3/2 1/0 0/1 0/0 1/ /2 1/2/3 1/2% 50%% -0.5 0.5,0.25 5e-1 4e9 0x10".split(),
    *"G . % nan inf none lots 4G,2G 4G;id $(HOME) ４G 4Ｇ".split(),
    *["4 gb", " 4Gi ", "4Gi\n", "4Gi\r\n", "4\tG", "4 096M", "4 8G", "4 0960M", "4\nG", "4G\n4G"],
    *["50 %", "1 / 3", "0.5 0.25", "4G\u00a0", "4\u00a0G", "", " "],
    *['"4G"', "'0.5'", '" 4G "', '"4G', "\"4G'", '"', '""', "9" * 30 + "G", "9" * 400, "x" * 9000],
]


def library_accepts(flag, value):
    command = [BUILD / "bin/gpucap", "run", f"--{flag}={value}", "--", "true"]
    return subprocess.run(command, capture_output=True).returncode == 0


@pytest.mark.parametrize("flag", ["limit", "fraction"])
def test_it_accepts_the_values_that_the_library_accepts(cluster, flag):
    key = f"gpucap/{flag}"
    messages = {value: cluster.rejection(pod({key: value})) for value in VALUES}
    accepted = [value for value in VALUES if not messages[value]]
    assert accepted == [value for value in VALUES if library_accepts(flag, value)]
    assert len(accepted) > 10
    assert [m for m in messages.values() if m and not m.startswith(f'{key}="')] == []
    # The pod gets the value as a quota.
    assert [value for value in accepted if not library_accepts("quota", value)] == []


def test_the_message_in_the_docs(cluster):
    message = recipe("What is rejected", "").strip()
    assert cluster.rejection(pod({"gpucap/limit": "4096"})) == message


@pytest.mark.parametrize(
    "annotations, labels, message",
    [
        ({"gpucap/limit": "0.5"}, None, "that is a share"),
        ({"gpucap/limit": "4,096M"}, None, "the comma is ambiguous"),
        ({"gpucap/fraction": "4Gi"}, None, "that is a size"),
        (None, {"gpucap/fraction": "50"}, 'gpucap/fraction="50": write a share above 0'),
        ({"gpu-fraction": "half"}, None, 'gpu-fraction="half": write a share'),
        ({"gpu-memory": "4Gi"}, None, 'gpu-memory="4Gi": write a whole number of MiB'),
        ({"gpu-memory": "0"}, None, "above 0"),
        ({**LIMIT, "gpu-fraction": "1.5"}, None, 'gpu-fraction="1.5": write a share'),
        ({"gpu-fraction": "0.0"}, None, 'gpu-fraction="0.0": write a share'),
        ({"gpucap/limt": "4Gi"}, None, "gpucap/limt: no such setting"),
        ({"GPUcap/limit": "4Gi"}, None, "GPUcap/limit: no such setting"),
        ({"gpucap.io/limit": "4Gi"}, None, "gpucap.io/limit: no such setting"),
        (None, {"gpucap-fraction": "0.5"}, "gpucap-fraction: no such setting"),
        (LIMIT, {"gpucap/fraction": "0.5"}, "not both"),
    ],
)
def test_the_message_names_the_cause(cluster, annotations, labels, message):
    assert message in cluster.rejection(pod(annotations, labels=labels))


def test_a_misspelt_key_is_rejected(cluster):
    quota_keys = """gpucap.k8s.io/limit gpucap.my-org.com/limit gpucap.io/memory
        gpucap.io/gpu-memory gpucap.dev/quota gpucap-memory gpucap-memory-limit
        gpu-cap/limit GPUCAP_QUOTA gpucap"""
    list_keys = "gpucap.io/skip-containers gpucap-skip-containers gpucap.ld_preload_containers"
    entries = [(key, value) for key in quota_keys.split() for value in ("4Gi", "0.5")]
    entries += [(key, "4Gi") for key in ("gpucap.io/vram", "gpucap.io/limt", "gpucaps/limit")]
    for key, value in entries + [(key, "main") for key in list_keys.split()]:
        for misspelt in pod({key: value}), pod(labels={key: value}):
            assert str(cluster.rejection(misspelt)).startswith(f"{key}: no such setting")


def test_other_peoples_keys_are_accepted(cluster):
    entries = """gpucap=enabled gpucap=true gpucap=1 gpucap=0.3.0 gpucap= gpucapacity=4Gi
        gpu-cap=8.0 gpu-capacity/limit=4 gpu-cap-limit=250 gpucap-version=0.3 gpucap-quota=team-a
        gpucap.example.com/owner=ml example.com/gpucap-limit=4Gi app=gpucap"""
    for key, value in (entry.split("=") for entry in entries.split()):
        for annotations in {}, LIMIT:
            assert not cluster.rejection(pod({**annotations, key: value}, labels={key: value})), key


@pytest.mark.parametrize(
    "spec", [{"os": {"name": "windows"}}, {"nodeSelector": {"kubernetes.io/os": "windows"}}]
)
def test_a_windows_pod_can_have_no_quota(cluster, spec):
    message = "gpucap/limit: gpucap runs only on Linux, so it cannot hold a Windows pod to a quota"
    assert cluster.rejection(pod(LIMIT, **spec)) == message
    deployment = workload("Deployment", LIMIT)
    deployment["spec"]["template"]["spec"].update(spec)
    assert cluster.rejection(deployment) == message
    assert not cluster.rejection(pod(**spec))


LIST_KEYS = ["gpucap/skip-containers", "gpucap/ld-preload-containers"]


@pytest.mark.parametrize("key", LIST_KEYS)
def test_a_list_on_a_workload_must_be_on_its_pods_too(cluster, key):
    def deployment(annotations):
        thing = workload("Deployment", annotations)
        thing["metadata"]["annotations"] = {key: "main"}
        return thing

    assert cluster.rejection(deployment(LIMIT)).startswith(f"{key} does nothing in a workload's")
    assert not cluster.rejection(deployment({**LIMIT, key: "main"}))


@pytest.mark.parametrize("key", LIST_KEYS)
def test_a_name_that_no_container_has_gets_a_warning(cluster, key):
    def output(thing):
        command = "kubectl create --dry-run=server -f- 2>&1"
        return cluster.run("sh", "-c", command, input=json.dumps(thing))

    annotations = {**LIMIT, key: "main, mian, side*"}
    warning = f"{key}: the pod has no container named mian or side*\n"
    wait_for(lambda: "Warning" in output(pod(annotations)), "the policy that warns", 30)
    for thing in (
        pod(annotations),
        workload("Deployment", annotations),
        workload("CronJob", annotations),
    ):
        assert warning in output(thing)
    right = pod({**LIMIT, key: "- main\n- init"}, initContainers=[container("init")])
    assert "Warning" not in output(right)


@pytest.mark.parametrize(
    "kind", "Deployment ReplicaSet StatefulSet DaemonSet Job CronJob ReplicationController".split()
)
def test_a_workloads_user_sees_the_error(cluster, kind):
    assert "it has no unit" in cluster.rejection(workload(kind, {"gpucap/limit": "4096"}))
    assert "gpucap-install" not in str(cluster.admit(workload(kind, LIMIT)))

    misplaced = workload(kind, None)
    misplaced["metadata"]["annotations"] = LIMIT
    assert "metadata of its pod template" in cluster.rejection(misplaced)
    misplaced["metadata"]["annotations"] = {"gpucap/limt": "4Gi"}
    assert "no such setting" in cluster.rejection(misplaced)


def test_a_key_on_a_cron_jobs_job_template_is_misplaced(cluster):
    misplaced = workload("CronJob", None)
    misplaced["spec"]["jobTemplate"]["metadata"] = {"annotations": LIMIT}
    assert "metadata of its pod template" in cluster.rejection(misplaced)
    misplaced["spec"]["jobTemplate"]["metadata"] = {"annotations": {"gpucap/limt": "4Gi"}}
    assert "no such setting" in cluster.rejection(misplaced)


def test_an_edit_of_a_deployment_is_checked(cluster):
    path = collection(cluster.create(workload("Deployment", LIMIT))) + "/work"
    edit = {"spec": {"template": {"metadata": {"annotations": {"gpucap/limit": "lots"}}}}}
    with pytest.raises(Rejected, match='gpucap/limit="lots"'):
        cluster.request("PATCH", path, edit)
    cluster.request("DELETE", path)


def test_a_mirror_pod_is_left_alone(cluster):
    mirror = pod({**LIMIT, "kubernetes.io/config.mirror": "1"}, nodeName="elsewhere")
    assert quotas(cluster.admit(mirror)) == {}
