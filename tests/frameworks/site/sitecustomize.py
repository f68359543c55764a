"""JAX uses a GPU only if this device file exists."""

import os.path

_exists = os.path.exists
os.path.exists = lambda path: path == "/dev/nvidia0" or _exists(path)
