import chart
import pytest
from cluster import Cluster
from kubelet import running_node


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """With the chart installed."""
    with Cluster(tmp_path_factory.mktemp("cluster")).running() as cluster:
        chart.install(cluster)
        yield cluster


@pytest.fixture(scope="session")
def kubelet(cluster, tmp_path_factory):
    with running_node(cluster, tmp_path_factory.mktemp("node")) as node:
        yield node


@pytest.fixture
def node(kubelet, request):
    with kubelet.new_card(request.node.name):
        yield kubelet
