"""Runs Docker's commands with podman, which keeps its images in a folder of the test's."""

import contextlib
import os
import shlex
import shutil
import subprocess
from pathlib import Path

from jobs import BUILD, CACHE, TIMEOUT

CGROUP = f"gpucap-tests-{os.getpid()}"


class Podman:
    def __init__(self, folder):
        self.folder = folder
        self.env = {
            "PATH": f"{CACHE}/podman/bin:{os.defpath}:/usr/sbin",
            "HOME": str(folder),
            "PODMAN_IGNORE_CGROUPSV1_WARNING": "1",
        }
        settings = folder / ".config/containers"
        settings.mkdir(parents=True)
        shutil.copy(CACHE / "podman/etc/containers/policy.json", settings)
        # crun refuses a machine that has both versions of cgroups.
        self.command = (
            f"podman --root {folder}/storage --runtime runc --cgroup-manager cgroupfs"
            " --events-backend none"
        )

    def start(self, script, **options):
        script = script.replace("docker ", f"{self.command} ")
        return subprocess.Popen(
            ["sh", "-ec", script], env=self.env, cwd=self.folder, text=True, **options
        )

    def run(self, script):
        """Returns the exit status and the output."""
        process = self.start(script, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        output, _ = process.communicate(timeout=TIMEOUT)
        return process.returncode, output

    def check(self, script):
        status, output = self.run(script)
        assert status == 0, output

    def add_image(self, name, root, *changes):
        options = shlex.join(f"--change={change}" for change in changes)
        self.check(f"tar -C {root} -c . | docker import {options} - localhost/{name}")

    def remove_containers(self):
        self.check("docker rm --all --force --time 0")

    def close(self):
        self.remove_containers()
        for folder, _, _ in os.walk("/sys/fs/cgroup", topdown=False):
            if CGROUP in Path(folder).parts:
                with contextlib.suppress(FileNotFoundError):
                    os.rmdir(folder)


def for_this_machine(recipe, card, image, options=""):
    """The recipe with no network and no registry, and the simulator for a GPU."""
    engine = f"-i --network=none --pull=never --cgroups=no-conmon --cgroup-parent={CGROUP}"
    simulator = (
        f"-v {BUILD}/sim:/sim:ro -e LD_LIBRARY_PATH=/sim -e GPUSIM_NVML=host-pids"
        f" -v {card.file}:/card/file -e GPUSIM_CARD=/card/file"
    )
    recipe = recipe.replace("docker run", f"docker run {engine} {options}")
    return recipe.replace("--gpus all", simulator).replace("IMAGE", f"localhost/{image}")
