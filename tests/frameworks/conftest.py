import os

import pytest
from machine import Machine


@pytest.fixture
def machine(tmp_path):
    machine = Machine(tmp_path)
    yield machine
    machine.close()


@pytest.fixture
def cupy(machine):
    machine.env["PYTHONPATH"] += os.pathsep + os.environ["FRAMEWORKS_CUPY"]
    return "with_cupy.py"
