"""A real hub whose users' servers all run under this account, with one simulated 8 GiB card."""

import contextlib
import ctypes
import json
import os
import re
import secrets
import subprocess
import sys
import sysconfig
import time
import uuid
from pathlib import Path

import psutil
import requests
import websocket

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ["HUB_BUILD"])
ADDRESS = "127.0.0.1:8000"
TIMEOUT = 300

# What the hub had before the recipe. Kernels find the simulated GPU only if that is kept.
CONFIG = """
c.JupyterHub.bind_url = "http://{address}"
c.JupyterHub.authenticator_class = "null"
c.JupyterHub.spawner_class = "simple"
c.JupyterHub.allow_named_servers = True
c.JupyterHub.services = [{{"name": "test", "api_token": {token!r}}}]
scopes = ["admin:users", "admin:servers", "access:servers"]
c.JupyterHub.load_roles = [{{"name": "test", "services": ["test"], "scopes": scopes}}]
c.Authenticator.admin_users = {{"admin"}}
c.SimpleLocalProcessSpawner.home_dir_template = {homes!r}
c.Spawner.args = ["--allow-root"]
c.Spawner.http_timeout = c.Spawner.start_timeout = {timeout}
c.Spawner.environment = {environment!r}
"""

books = ctypes.CDLL(str(BUILD / "sim/libgpusim.so"))
books.gpusim_card_bytes.restype = ctypes.c_uint64


class Kernel:
    def __init__(self, socket):
        self.socket = socket

    def run(self, code):
        """Runs a cell. Returns what it printed, or the name of its exception."""
        request = uuid.uuid4().hex
        header = {"msg_id": request, "msg_type": "execute_request", "version": "5.3"}
        message = {"header": header, "parent_header": {}, "metadata": {}, "channel": "shell"}
        self.socket.send(json.dumps({**message, "content": {"code": code, "silent": False}}))
        output = ""
        while True:
            reply = json.loads(self.socket.recv())
            content = reply["content"]
            if reply["parent_header"].get("msg_id") != request:
                continue
            if reply["msg_type"] == "error":
                output = content["ename"]
            elif content.get("name") == "stdout":
                output += content["text"]
            elif content.get("execution_state") == "idle":
                return output.strip()


class Terminal:
    def __init__(self, socket):
        self.socket = socket

    def run(self, command):
        """Types a command, and returns its exit status."""
        self.socket.send(json.dumps(["stdin", f"{command}; echo status=$?.\n"]))
        screen = ""
        while not (status := re.search(r"status=(\d+)\.", screen)):
            kind, text = json.loads(self.socket.recv())
            screen += text if kind == "stdout" else ""
        return int(status[1])


class Hub:
    def __init__(self, folder, token, process):
        self.folder, self.process = folder, process
        self.headers = {"Authorization": f"token {token}"}
        self.servers = set()
        self.sessions = contextlib.ExitStack()

    def request(self, method, path, **body):
        url = f"http://{ADDRESS}/{path}"
        return requests.request(method, url, headers=self.headers, json=body, timeout=TIMEOUT)

    def is_up(self):
        with contextlib.suppress(requests.ConnectionError):
            return self.request("GET", "hub/api/users").ok

    def wait_until(self, condition):
        deadline = time.monotonic() + TIMEOUT
        while not condition():
            is_running = self.process.poll() is None and time.monotonic() < deadline
            assert is_running, (self.folder / "hub.log").read_text()
            time.sleep(0.2)

    def server(self, user, name):
        """Starts one of the user's servers if need be, and returns its path."""
        if (user, name) not in self.servers:
            account = f"hub/api/users/{user}"
            self.request("POST", account)
            self.request("POST", f"{account}/servers/{name}").raise_for_status()
            self.wait_until(lambda: self.request("GET", account).json()["servers"][name]["ready"])
            self.servers.add((user, name))
        return f"user/{user}/{name}".rstrip("/")

    def connect(self, path):
        url = f"ws://{ADDRESS}/{path}"
        socket = websocket.create_connection(url, header=self.headers, timeout=TIMEOUT)
        self.sessions.callback(socket.close)
        return socket

    def kernel(self, user, kind="python3", server=""):
        kernels = f"{self.server(user, server)}/api/kernels"
        path = f"{kernels}/{self.request('POST', kernels, name=kind).json()['id']}"
        self.sessions.callback(self.request, "DELETE", path)
        return Kernel(self.connect(f"{path}/channels"))

    def terminal(self, user):
        server = self.server(user, "")
        name = self.request("POST", f"{server}/api/terminals").json()["name"]
        self.sessions.callback(self.request, "DELETE", f"{server}/api/terminals/{name}")
        return Terminal(self.connect(f"{server}/terminals/websocket/{name}"))

    def used_mib(self):
        """What all processes hold, by the simulator's own books."""
        return books.gpusim_card_bytes(bytes(self.folder / "card"), 0) >> 20


def install_pytorch_kernel(folder):
    """A kernel of the kind "pytorch", in the frameworks' own environment."""
    ask = "command -v python; printenv LD_AUDIT PYTHONPATH"
    simulate = [ROOT / "tests/frameworks/simulate", BUILD, "sh", "-c", ask]
    python, audit, path = subprocess.check_output(simulate, text=True).splitlines()
    spec = {
        "display_name": "PyTorch",
        "argv": [python, "-m", "ipykernel_launcher", "-f", "{connection_file}"],
        "env": {"LD_AUDIT": audit, "PYTHONPATH": f"{path}:{sysconfig.get_path('purelib')}"},
    }
    (folder / "kernels/pytorch").mkdir(parents=True)
    (folder / "kernels/pytorch/kernel.json").write_text(json.dumps(spec))


def stop(process):
    """The hub stops its servers and its proxy. Whatever it leaves is killed."""
    family = psutil.Process(process.pid).children(recursive=True) if process.poll() is None else []
    process.terminate()
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(60)
    for member in [process, *family]:
        with contextlib.suppress(psutil.NoSuchProcess):
            member.kill()
    process.wait()


@contextlib.contextmanager
def running_hub(folder, recipe):
    token = secrets.token_hex()
    environment = {
        "LD_LIBRARY_PATH": f"{BUILD}/sim",
        "LD_PRELOAD": "libresolv.so.2",
        "GPUSIM_CARD": f"{folder}/card",
        "GPUCAP_STATE_DIR": f"{folder}/state",
        "JUPYTER_PATH": str(folder),
        "JUPYTERHUB_SINGLEUSER_APP": "jupyter_server.serverapp.ServerApp",
    }
    config = CONFIG.format(
        address=ADDRESS,
        token=token,
        homes=f"{folder}/{{username}}",
        timeout=TIMEOUT,
        environment=environment,
    )
    (folder / "jupyterhub_config.py").write_text(config + recipe)
    install_pytorch_kernel(folder)
    programs = Path(sys.executable).parent
    with open(folder / "hub.log", "w") as log:
        process = subprocess.Popen(
            [programs / "jupyterhub"],
            cwd=folder,
            env={"PATH": f"{programs}:{os.defpath}", "HOME": folder},
            stdout=log,
            stderr=log,
        )
    try:
        hub = Hub(folder, token, process)
        hub.wait_until(hub.is_up)
        yield hub
    finally:
        stop(process)
