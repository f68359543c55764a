"""What the mutating policy does to a pod."""

import json

import pytest
import yaml
from cluster import IMAGE, SHIPPED, collection, wait_for
from pods import LIMIT, RESTRICTED, container, containers_of, copy_of, pod, quotas

OWN_PRELOAD = {"name": "LD_PRELOAD", "value": "/own.so"}


def busy_pod(annotations, **fields):
    return pod(
        annotations,
        container(env=[OWN_PRELOAD], volumeMounts=[{"name": "data", "mountPath": "/data"}]),
        container("second", ports=[{"containerPort": 80}], resources={"limits": {"cpu": "1"}}),
        initContainers=[
            container("init", resources={"limits": {"memory": "1Gi"}}),
            container("sidecar", restartPolicy="Always", startupProbe={"tcpSocket": {"port": 81}}),
        ],
        volumes=[{"name": "data", "emptyDir": {"sizeLimit": "1Gi"}}],
        **fields,
    )


def make_namespace(cluster, name, **labels):
    namespace = {"apiVersion": "v1", "kind": "Namespace"}
    cluster.create({**namespace, "metadata": {"name": name, "labels": labels}}, None)


@pytest.mark.parametrize(
    "annotations, labels, quota",
    [
        ({"gpucap/limit": "4Gi"}, None, "4Gi"),
        ({"gpucap/fraction": "1/3"}, None, "1/3"),
        (None, {"gpucap/limit": "4Gi"}, "4Gi"),
        (None, {"gpucap/fraction": "0.5"}, "0.5"),
        ({"gpu-fraction": "0.25"}, None, "0.25"),
        ({"gpu-memory": "2000"}, None, "2000Mi"),
        ({"gpucap/limit": "1Gi"}, {"gpucap/limit": "2Gi"}, "1Gi"),
        ({"gpu-memory": "2000"}, {"gpucap/fraction": "0.5"}, "0.5 and 2000Mi"),
        ({"gpu-memory": "2000", "gpu-fraction": "0.25"}, None, "2000Mi and 0.25"),
        ({"gpucap/limit": "\n4Gi\r\n"}, None, "4Gi"),
    ],
)
def test_which_keys_set_quotas(cluster, annotations, labels, quota):
    assert quotas(cluster.admit(pod(annotations, labels=labels))) == {"main": quota}


def test_it_only_adds(cluster):
    after = cluster.admit(busy_pod(LIMIT))
    assert quotas(after) == dict.fromkeys(["init", "sidecar", "main", "second"], "4Gi")
    spec = after["spec"]
    assert spec["initContainers"].pop(0)["image"] == IMAGE
    for holder, field in [(spec, "volumes")] + [
        (c, field) for c in containers_of(after) for field in ("env", "volumeMounts")
    ]:
        own = [item for item in holder.pop(field, []) if "gpucap" not in item["name"].lower()]
        holder.update({field: own} if own else {})
    assert spec == cluster.admit(busy_pod(None))["spec"]


def test_it_adds_what_the_plain_manifest_shows(cluster):
    plain = yaml.safe_load((SHIPPED / "pod.yaml").read_text())["spec"]
    injected = cluster.admit(pod(LIMIT))["spec"]
    assert injected["volumes"] == plain["volumes"]
    for field in "env", "volumeMounts":
        assert injected["containers"][0].get(field) == plain["containers"][0].get(field)
    assert plain["initContainers"][0]["env"][0] in injected["initContainers"][0]["env"]


def test_a_containers_own_quota_is_left_beside_the_pods(cluster):
    own = [{"name": "GPUCAP_QUOTA", "value": "80G"}]
    annotations = {**LIMIT, "gpucap/skip-containers": "other, absent, main_2"}
    admitted = cluster.admit(pod(annotations, container(env=own), container("other", env=own)))
    assert quotas(admitted) == {"main": "4Gi"}
    assert [c["env"] for c in admitted["spec"]["containers"]] == [own, own]


def asking_for(resource, **fields):
    return container(resources={"limits": {resource: 1}}, **fields)


PRELOAD = {"/etc/ld.so.preload": "ld.so.preload"}
PRELOAD_WITH_HAMI = {"/.gpucap/lib/etc/ld.so.preload": "ld.so.preload-with-hami"}


def preload_files(container):
    return {m["mountPath"]: m["subPath"] for m in container["volumeMounts"] if "subPath" in m}


@pytest.mark.parametrize(
    "main, scheduler, has_hami",
    [
        (asking_for("nvidia.com/gpumem"), None, True),
        (asking_for("nvidia.com/gpumem-percentage"), None, True),
        (asking_for("nvidia.com/gpucores"), None, True),
        (asking_for("volcano.sh/vgpu-number"), "volcano", True),
        (asking_for("nvidia.com/gpu"), "hami-scheduler", True),
        (asking_for("nvidia.com/gpu"), None, False),
        (container(), "hami-scheduler", False),
        (
            asking_for(
                "nvidia.com/gpumem", env=[{"name": "CUDA_DISABLE_CONTROL", "value": "true"}]
            ),
            "hami-scheduler",
            False,
        ),
    ],
)
def test_which_containers_keep_hamis_library(cluster, main, scheduler, has_hami):
    admitted = cluster.admit(pod(LIMIT, main, schedulerName=scheduler))
    expected = PRELOAD_WITH_HAMI if has_hami else PRELOAD
    assert preload_files(admitted["spec"]["containers"][0]) == expected
    assert cluster.admit(copy_of(admitted, LIMIT))["spec"] == admitted["spec"]


@pytest.mark.parametrize("extra", [{}, {"gpucap/ld-preload-containers": "main,second"}])
def test_a_copy_of_an_admitted_pod_is_admitted_as_it_is(cluster, extra):
    once = cluster.admit(busy_pod({**LIMIT, **extra}))
    assert cluster.admit(copy_of(once, {**LIMIT, **extra}))["spec"] == once["spec"]


def test_a_copy_follows_its_own_annotations(cluster):
    once = cluster.admit(busy_pod({**LIMIT, "gpucap/ld-preload-containers": "main,second"}))
    changed = {"gpucap/fraction": "0.25", "gpucap/skip-containers": "second,init"}
    assert cluster.admit(copy_of(once, changed))["spec"] == cluster.admit(busy_pod(changed))["spec"]


NAMED = {**LIMIT, "gpucap/ld-preload-containers": "main"}
PRELOAD_PATH = "/.gpucap/lib/$PLATFORM/libgpucap.so"
FROM_A_KEY = {"valueFrom": {"configMapKeyRef": {"name": "settings", "key": "preload"}}}


@pytest.mark.parametrize(
    "own, moved, value",
    [
        ({"value": "/own.so"}, [], "/own.so"),
        ({}, [], ""),
        (FROM_A_KEY, [{"name": "OWN_LD_PRELOAD", **FROM_A_KEY}], "$(OWN_LD_PRELOAD)"),
    ],
)
def test_a_containers_own_variable_is_edited_in_place(cluster, own, moved, value):
    first, last = {"name": "A", "value": "1"}, {"name": "Z", "value": "$(LD_PRELOAD)"}
    once = cluster.admit(pod(NAMED, container(env=[first, {"name": "LD_PRELOAD", **own}, last])))
    edited = {"name": "LD_PRELOAD", "value": f"{value}:{PRELOAD_PATH}"}
    assert once["spec"]["containers"][0]["env"] == [*moved, first, edited, last]
    assert cluster.admit(copy_of(once, NAMED))["spec"] == once["spec"]


def sized(cpu, memory):
    amounts = {"cpu": cpu, "memory": memory}
    return {"limits": amounts, "requests": amounts}


def test_a_copys_installer_follows_its_resources_and_its_user(cluster):
    copy = copy_of(cluster.admit(pod(LIMIT, container(resources=sized("8", "64Gi")))), LIMIT)
    copy["spec"]["containers"][0]["resources"] = sized("1", "1Gi")
    copy["spec"]["securityContext"] = {"runAsUser": 0}
    (installer,) = cluster.admit(copy)["spec"]["initContainers"]
    assert installer["resources"] == sized("1", "1Gi")
    assert installer["securityContext"] == {**RESTRICTED, "runAsNonRoot": False}


def test_the_plain_manifests_quota_outlasts_copies(cluster):
    plain = yaml.safe_load((SHIPPED / "pod.yaml").read_text())
    once = cluster.admit(copy_of(plain, {"gpu-fraction": "0.5"}))
    assert quotas(once) == {"train": "0.5 and 4Gi"}
    assert cluster.admit(copy_of(once, {"gpu-fraction": "0.5"}))["spec"] == once["spec"]
    assert quotas(cluster.admit(copy_of(once, {"gpucap/limit": "6Gi"}))) == {"train": "6Gi and 4Gi"}


def add_webhook(cluster, name, patches, reinvocation, kind="JSONPatch"):
    """Another policy stands in for a webhook, for the pods that have the label `name`."""
    version = {"apiVersion": "admissionregistration.k8s.io/v1beta1", "metadata": {"name": name}}
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}
    field = {"JSONPatch": "jsonPatch", "ApplyConfiguration": "applyConfiguration"}[kind]
    policy = {
        "matchConstraints": {
            "objectSelector": {"matchLabels": {name: "on"}},
            "resourceRules": [{**rule, "operations": ["CREATE"]}],
        },
        "reinvocationPolicy": reinvocation,
        "mutations": [{"patchType": kind, field: {"expression": patches}}],
    }
    cluster.create({**version, "kind": "MutatingAdmissionPolicy", "spec": policy}, None)
    binding = {"kind": "MutatingAdmissionPolicyBinding", "spec": {"policyName": name}}
    cluster.create({**version, **binding}, None)


def test_kais_isolator_may_mount_its_preload_file_after_the_policy_has_run(cluster):
    path = "path: '/spec/containers/0/volumeMounts/-'"
    patches = f"""[
        JSONPatch{{op: 'add', {path}, value: {{'name': 'vgpu', 'mountPath': '/usr/local/vgpu'}}}},
        JSONPatch{{op: 'add', {path}, value: {{'name': 'vgpu',
          'mountPath': '/etc/ld.so.preload', 'subPath': 'ld.so.preload'}}}}]"""
    add_webhook(cluster, "isolator", patches, "Never")
    isolated = pod(
        {"gpu-fraction": "0.5"},
        container(volumeMounts=[{"name": "vgpu", "mountPath": "/data"}]),
        labels={"isolator": "on"},
        volumes=[{"name": "vgpu", "emptyDir": {}}],
    )
    wait_for(lambda: "/usr/local/vgpu" in str(cluster.admit(isolated)), "the other policy")
    (main,) = cluster.admit(isolated)["spec"]["containers"]
    assert preload_files(main) == PRELOAD | PRELOAD_WITH_HAMI


def test_a_quota_from_a_later_mutation_holds(cluster):
    """Policies run in the order of their names."""
    default = "Object{metadata: Object.metadata{annotations: {'gpu-fraction': '0.25'}}}"
    add_webhook(cluster, "quota-default", default, "Never", "ApplyConfiguration")

    def admit(manifest):
        manifest["metadata"]["labels"] = {"quota-default": "on"}
        return cluster.admit(manifest)

    wait_for(lambda: "annotations" in admit(pod())["metadata"], "the other policy")
    assert quotas(admit(pod())) == {"main": "0.25"}
    plain = yaml.safe_load((SHIPPED / "pod.yaml").read_text())
    assert quotas(admit(plain)) == {"train": "0.25 and 4Gi"}
    larger = cluster.admit(pod({"gpu-fraction": "0.9"}))
    assert quotas(admit(copy_of(larger, None))) == {"main": "0.25"}


def test_containers_from_a_later_mutation_come_under_the_quota(cluster):
    """The service mesh's webhook waits until gpucap's policy has run."""
    patches = """size(object.spec.?initContainers.orValue([])) != 1 ? [] : [
        JSONPatch{op: 'replace', path: '/spec/initContainers/0/image', value: 'mirror/gpucap'},
        JSONPatch{op: 'add', path: '/spec/initContainers/0', value: {'name': 'mesh', 'image': 'm'}},
        JSONPatch{op: 'add', path: '/spec/containers/-', value: {'name': 'proxy', 'image': 'm'}}]"""
    add_webhook(cluster, "mesh", patches, "IfNeeded")

    meshed = pod(LIMIT, labels={"mesh": "on"})
    wait_for(lambda: len(containers_of(cluster.admit(meshed))) > 2, "the other policy")
    admitted = cluster.admit(meshed)
    assert [c["name"] for c in containers_of(admitted)] == [
        "gpucap-install",
        "mesh",
        "main",
        "proxy",
    ]
    assert containers_of(admitted)[0]["image"] == "mirror/gpucap"
    assert quotas(admitted) == dict.fromkeys(["mesh", "main", "proxy"], "4Gi")


def test_the_installer_follows_resources_from_a_later_mutation(cluster):
    patches = f"""size(object.spec.?initContainers.orValue([])) != 1 ? [] : [
        JSONPatch{{op: 'add', path: '/spec/containers/0/resources', value: {sized("1", "1Gi")}}}]"""
    add_webhook(cluster, "sizer", patches, "IfNeeded")

    def admit(resources):
        return cluster.admit(pod(LIMIT, container(resources=resources), labels={"sizer": "on"}))

    wait_for(lambda: admit({})["spec"]["containers"][0]["resources"], "the other policy")
    for admitted in admit({}), admit(sized("8", "64Gi")):
        assert [c["resources"] for c in containers_of(admitted)] == [sized("1", "1Gi")] * 2
        assert admitted["status"]["qosClass"] == "Guaranteed"


def test_a_policy_that_applies_a_configuration_accepts_the_pod(cluster):
    labelling = "Object{metadata: Object.metadata{labels: {'team': 'ml'}}}"
    add_webhook(cluster, "labeller", labelling, "IfNeeded", "ApplyConfiguration")

    def labels(*env):
        labelled = pod(NAMED, container(env=env), labels={"labeller": "on"})
        return cluster.admit(labelled)["metadata"]["labels"]

    wait_for(lambda: "team" in labels(), "the other policy")
    for own in OWN_PRELOAD, {"name": "LD_PRELOAD", **FROM_A_KEY}:
        assert labels(own)["team"] == "ml"


@pytest.mark.parametrize("side", ["false", "true"], ids=["client-side", "server-side"])
@pytest.mark.parametrize(
    "annotations, env",
    [
        (LIMIT, [OWN_PRELOAD]),
        (NAMED, []),
        (NAMED, [{"name": "LD_PRELOAD", "value": f"/own.so:{PRELOAD_PATH}"}]),
    ],
    ids=["file", "variable", "own variable that ends in the path"],
)
def test_a_pod_can_be_applied_again_and_updated(cluster, side, annotations, env):
    manifest = busy_pod(dict(annotations), name=f"again-{side}")
    manifest["spec"]["containers"][0]["env"] = [*env, {"name": "Z", "value": "1"}]
    path = f"{collection(manifest)}/again-{side}"

    def apply():
        cluster.run("kubectl", "apply", f"--server-side={side}", "-f-", input=json.dumps(manifest))
        return cluster.request("GET", path)["spec"]

    first = apply()
    assert apply() == first
    manifest["metadata"]["annotations"]["gpucap/limit"] = "lots"
    manifest["spec"]["containers"][0]["image"] = first["containers"][0]["image"] = "newer"
    assert apply() == first
    cluster.request("DELETE", path)


def test_it_passes_the_restricted_standard(cluster):
    make_namespace(cluster, "restricted", **{"pod-security.kubernetes.io/enforce": "restricted"})
    assert cluster.rejection(pod(), "restricted")
    admitted = cluster.admit(pod(LIMIT, container(securityContext=RESTRICTED)), "restricted")
    assert quotas(admitted) == {"main": "4Gi"}


def test_it_fits_a_resource_quota_and_a_limit_range_that_the_pod_just_fits(cluster):
    make_namespace(cluster, "budget")
    amounts = {"cpu": "500m", "memory": "1Gi"}
    hard = {f"{kind}.{name}": amounts[name] for kind in ("limits", "requests") for name in amounts}
    common = {"apiVersion": "v1", "metadata": {"name": "budget"}}
    limits = [{"type": "Container", "min": amounts}]
    cluster.create({**common, "kind": "LimitRange", "spec": {"limits": limits}}, "budget")
    quota = cluster.create({**common, "kind": "ResourceQuota", "spec": {"hard": hard}}, "budget")
    # The controller manager, which does not run here, would fill this in.
    status = {"status": {"hard": hard, "used": dict.fromkeys(hard, "0")}}
    cluster.request("PATCH", collection(quota, "budget") + "/budget/status", status)

    def asking(**more):
        return pod(LIMIT, container(resources={"limits": {**amounts, "nvidia.com/gpu": 1, **more}}))

    wait_for(lambda: cluster.rejection(asking(cpu="501m"), "budget"), "the ResourceQuota")
    wait_for(lambda: not cluster.rejection(asking(), "budget"), "a pod that fits")
    admitted = cluster.admit(asking(), "budget")
    assert admitted["status"]["qosClass"] == "Guaranteed"
    assert containers_of(admitted)[0]["resources"] == {"limits": amounts, "requests": amounts}


@pytest.mark.parametrize("resource", ["gpu", "gpumem"])
def test_a_limit_range_for_a_device_gives_the_installer_none(cluster, resource):
    make_namespace(cluster, resource)
    name = f"nvidia.com/{resource}"
    spec = {"limits": [{"type": "Container", "max": {name: "2"}}]}
    limit_range = {"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "devices"}}
    cluster.create({**limit_range, "spec": spec}, resource)
    too_many = pod(None, container(resources={"limits": {name: 3}}))
    wait_for(lambda: cluster.rejection(too_many, resource), "the LimitRange")
    admitted = cluster.admit(pod(LIMIT, asking_for(name)), resource)
    assert [c["resources"]["limits"][name] for c in containers_of(admitted)] == ["0", "1"]


def test_a_best_effort_pod_stays_one(cluster):
    assert cluster.admit(pod(LIMIT))["status"]["qosClass"] == "BestEffort"


def test_a_large_pod_stays_within_the_policys_cost_budget(cluster):
    env = [{"name": f"V{i}", "value": "x" * 100} for i in range(200)]
    large = pod(LIMIT, *(container(f"c{i}", env=env) for i in range(30)))
    assert len(quotas(cluster.admit(large))) == 30
