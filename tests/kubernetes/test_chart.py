"""Installing, upgrading, breaking and removing the chart."""

import json

import chart
import pytest
import yaml
from cluster import IMAGE, SHIPPED, Rejected, collection, wait_for
from pods import LIMIT, container, copy_of, pod, quotas, workload

GROUP = "admissionregistration.k8s.io"


@pytest.fixture
def changed(cluster):
    """The cluster, which gets a fresh installation afterwards."""
    yield cluster
    chart.uninstall(cluster)
    chart.install(cluster)


def render(cluster, *versions, values=""):
    served = [f"--api-versions={GROUP}/{version}/MutatingAdmissionPolicy" for version in versions]
    text = cluster.run(
        "helm", "template", SHIPPED / "chart", f"--set=image={IMAGE},{values}", *served
    )
    return {thing["kind"]: thing["apiVersion"] for thing in yaml.safe_load_all(text)}


@pytest.mark.parametrize("served", [["v1"], ["v1beta1"], ["v1", "v1beta1"]], ids="+".join)
def test_it_takes_the_newest_api_version(cluster, served):
    assert render(cluster, *served) == {
        "MutatingAdmissionPolicy": f"{GROUP}/{served[0]}",
        "MutatingAdmissionPolicyBinding": f"{GROUP}/{served[0]}",
        "ValidatingAdmissionPolicy": f"{GROUP}/v1",
        "ValidatingAdmissionPolicyBinding": f"{GROUP}/v1",
    }


def test_without_such_policies_it_points_to_the_plain_manifest(cluster):
    with pytest.raises(
        Rejected, match="serves no MutatingAdmissionPolicy.*plain manifest, pod.yaml"
    ):
        render(cluster)


@pytest.mark.parametrize(
    "values, message",
    [
        ("image=", "--set image="),
        ("image=a' + 'b", "does not match"),
        ("image=https://reg.io/gpucap:0.3.0", "does not match"),
        ("image=reg.io/gpucap:", "does not match"),
        ("image=/gpucap:0.3.0", "does not match"),
        ("image=reg.io//gpucap", "does not match"),
        ("image=reg.io/GPUcap", "does not match"),
        ("image=reg.io/gpucap@sha256:", "does not match"),
        ("kai=null", "missing property 'kai'"),
        ("namespaceSelector.team=ml", "'team' not allowed"),
    ],
)
def test_a_malformed_value_is_refused(cluster, values, message):
    with pytest.raises(Rejected, match=message):
        render(cluster, "v1", values=values)


def test_an_images_name_can_have_each_usual_form(cluster):
    digest = "@sha256:" + "0" * 64
    for image in (
        "gpucap",
        "my_team/gpucap:v0.3.0_RC-1",
        "Reg-1.io:5000/a/b__c/gpu-cap:0.3.0",
        "[fd00::1]:5000/gpucap" + digest,
        "reg.io/gpucap:0.3.0" + digest,
    ):
        assert render(cluster, "v1", values=f"image={image}")


def test_an_upgrade_takes_the_new_values(changed):
    earlier = changed.admit(pod(LIMIT))
    outside = {"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["kube-system"]}
    selector = json.dumps({"matchExpressions": [outside]})
    image = "localhost:5000/gpucap@sha256:" + "0" * 64
    chart.install(changed, image, f"--set kai=false --set-json 'namespaceSelector={selector}'")

    (installer,) = changed.admit(copy_of(earlier, LIMIT))["spec"]["initContainers"]
    assert installer["image"] == image
    not_kais = pod({"gpu-memory": "16Gi"})
    wait_for(lambda: not changed.rejection(not_kais), "the validating policy's upgrade")
    assert quotas(changed.admit(not_kais)) == {}
    assert quotas(changed.admit(pod(LIMIT), "kube-system")) == {}


def test_what_does_not_ask_for_a_quota_is_as_without_the_chart(cluster):
    def stored():
        others = [
            pod(),
            pod({"team": "a", "gpucap/skip-containers": "main"}, labels={"gpu-memory": "80Gi"}),
            pod(None, container(env=[{"name": "GPUCAP_LIMIT", "value": "lots"}])),
        ]
        admitted = [cluster.admit(other) for other in others]
        for metadata in (each["metadata"] for each in admitted):
            del metadata["uid"], metadata["creationTimestamp"], metadata["managedFields"][0]["time"]
        return json.dumps(admitted)

    with_chart = stored()
    chart.uninstall(cluster)
    try:
        assert stored() == with_chart
        old = cluster.create(workload("Deployment", {"gpucap/limit": "lots"}))
    finally:
        chart.install(cluster)

    # A malformed workload from before the chart can still be scaled.
    path = collection(old) + "/work"
    assert cluster.request("PATCH", path, {"spec": {"replicas": 0}})["spec"]["replicas"] == 0
    cluster.request("DELETE", path)


def test_a_broken_policy_stops_only_pods_that_ask_for_a_quota(changed):
    failing = {"spec": {"matchConditions": [{"name": "fails", "expression": "1 / 0 == 1"}]}}
    changed.request(
        "PATCH", f"/apis/{GROUP}/v1beta1/mutatingadmissionpolicies/gpucap-inject", failing
    )
    assert "gpucap was not added" in wait_for(lambda: changed.rejection(pod(LIMIT)), "the fault")
    assert not changed.rejection(pod())

    changed.request(
        "PATCH", f"/apis/{GROUP}/v1/validatingadmissionpolicies/gpucap-validate", failing
    )
    wait_for(lambda: not changed.rejection(pod(LIMIT)), "the second fault")
    assert not changed.rejection(pod())
