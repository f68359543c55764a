"""Installs the chart as the docs say."""

import contextlib

from cluster import IMAGE, Rejected, recipe, wait_for
from pods import LIMIT, pod


def installer_image(cluster):
    """The image that a pod would get now, or None."""
    with contextlib.suppress(Rejected):
        return cluster.admit(pod(LIMIT))["spec"].get("initContainers", [{}])[0].get("image")


def install(cluster, image=IMAGE, options=""):
    command = recipe("The chart", "sh").strip().replace(IMAGE, image)
    cluster.run("sh", "-ec", f"{command} {options}")
    malformed = pod({"gpucap/limit": "lots"})
    wait_for(
        lambda: installer_image(cluster) == image and cluster.rejection(malformed),
        "the policies to take effect",
    )


def uninstall(cluster):
    cluster.run("helm", "uninstall", "gpucap")
    malformed = pod({"gpucap/limit": "lots"})
    wait_for(
        lambda: not cluster.rejection(malformed) and not installer_image(cluster),
        "the policies to go",
    )
