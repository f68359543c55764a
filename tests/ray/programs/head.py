"""Usage: head.py GPUS COMMAND...

Runs a command beside a Ray cluster of one node, which RAY_ADDRESS names. Start it in a network
namespace with only loopback, and with a scratch HOME.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

# Without the file, Ray asks the clouds' metadata services where it is running.
with open(Path.home() / "ray_bootstrap_config.yaml", "x") as file:
    file.write("provider: {type: local}\n")
os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
# A busy machine must not make Ray give up on a worker, or replace one that a test means to reuse.
os.environ.update(
    RAY_worker_niceness="0",
    RAY_gcs_server_port_wait_time_s="300",
    RAY_agent_register_timeout_ms="300000",
    RAY_worker_register_timeout_seconds="300",
    RAY_idle_worker_killing_time_threshold_ms="300000",
    RAY_enable_worker_prestart="0",
    RAY_prestart_worker_first_driver="0",
)
# The oldest Ray would otherwise never give a GPU task's worker to a task with no GPU.
os.environ["RAY_isolate_workers_across_resource_types"] = "0"
# Ray's servers crash when their jemalloc meets the LD_AUDIT library of the simulated GPU.
os.environ["RAY_JEMALLOC_LIB_PATH"] = ""

import ray  # noqa: E402

# The paths of Ray's sockets must be short.
with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp", ignore_cleanup_errors=True) as folder:
    cluster = ray.init(
        address="local",
        num_cpus=4,
        num_gpus=int(sys.argv[1]),
        object_store_memory=100 << 20,
        include_dashboard=False,
        log_to_driver=False,
        _node_ip_address="127.0.0.1",
        _temp_dir=folder,
    )
    try:
        address = cluster.address_info["gcs_address"]
        status = subprocess.call(sys.argv[2:], env={**os.environ, "RAY_ADDRESS": address})
    finally:
        ray.shutdown()
sys.exit(status)
