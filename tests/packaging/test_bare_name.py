"""LD_PRELOAD=libgpucap.so after `cmake --install`, in a mount namespace that keeps every change."""

import subprocess

import pytest
from support import BUILD, assert_runs_main_job, attempt, run

BARE = ["env", "LD_PRELOAD=libgpucap.so", "GPUCAP_FRACTION=0.5"]
INSTALL = ["cmake", "--install", BUILD, "--prefix"]
NOT_FOUND = "cannot be preloaded"
# ldconfig writes in all three. The shell holds the namespace until its input closes.
OVERLAYS = """
mount -t tmpfs tmpfs "$1"
for folder in /etc /usr /var/cache; do
  mkdir -p "$1/upper$folder" "$1/work$folder"
  mount -t overlay overlay -o "lowerdir=$folder,upperdir=$1/upper$folder,workdir=$1/work$folder" \
    $folder
done
echo ready
read -r _
"""


@pytest.fixture
def inside(tmp_path_factory):
    """The prefix that runs a command in the namespace."""
    if NOT_FOUND not in attempt(*BARE, "true").stdout:
        pytest.skip("gpucap is installed on this machine already")
    if attempt("unshare", "--mount", "true").returncode:
        pytest.skip("only root may make this mount namespace")
    command = ["unshare", "--mount", "sh", "-ec", OVERLAYS, "sh", tmp_path_factory.mktemp("layers")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"ready\n"
        yield ["nsenter", "--mount", f"--target={holder.pid}"]
    assert NOT_FOUND in attempt(*BARE, "true").stdout


def cache_stamp(inside):
    return run(*inside, "stat", "--format=%i %y", "/etc/ld.so.cache")


def advised_preload(output):
    return output.splitlines()[-1].partition(" Use ")[2]


def test_the_install_makes_the_bare_name_work(inside):
    # This DESTDIR puts the same files in the same places, and leaves out the last step.
    assert "LD_PRELOAD" not in run(*inside, *INSTALL, "/usr/local", env={"DESTDIR": "/"})
    run(*inside, "test", "-f", "/usr/local/lib/libgpucap.so")
    assert NOT_FOUND in run(*inside, *BARE, "true")

    assert advised_preload(run(*inside, *INSTALL, "/usr/local")) == "LD_PRELOAD=libgpucap.so"
    assert_runs_main_job(*inside, *BARE)


def test_the_machines_python_can_import_the_package(inside):
    find = ["/usr/bin/python3", "-Bc", "import gpucap; print(gpucap.__file__)"]
    assert "ModuleNotFoundError" in attempt(*inside, *find).stdout
    run(*inside, "env", "PATH=/usr/bin:/bin", *INSTALL, "/usr/local")
    assert run(*inside, *find).startswith("/usr/local/lib/python3/dist-packages/gpucap/")


def test_a_prefix_that_is_not_searched_is_given_the_path(inside, tmp_path):
    before = cache_stamp(inside)
    output = run(*inside, "env", "-C", tmp_path, *INSTALL, "relative")
    assert f"needs PYTHONPATH={tmp_path}/relative/lib/python3/dist-packages" in output
    preload = advised_preload(output)
    assert preload == f"LD_PRELOAD={tmp_path}/relative/lib/libgpucap.so"
    assert cache_stamp(inside) == before
    assert_runs_main_job(*inside, "env", preload, "GPUCAP_FRACTION=0.5")


def test_an_installer_who_cannot_write_the_cache_is_told_what_to_do(inside):
    run(*inside, "mount", "-o", "remount,bind,ro", "/etc")
    output = run(*inside, *INSTALL, "/usr/local")
    assert "until root runs ldconfig" in output
    assert advised_preload(output) == "LD_PRELOAD=/usr/local/lib/libgpucap.so"
    assert NOT_FOUND in run(*inside, *BARE, "true")


def test_a_copy_that_the_loader_prefers_is_named(inside):
    run(*inside, *INSTALL, "/usr/local")
    output = run(*inside, *INSTALL, "/usr")
    assert "another copy first, /usr/local/lib/libgpucap.so" in output
    assert advised_preload(output) == "LD_PRELOAD=/usr/lib/libgpucap.so"


def test_cpack_leaves_the_loader_alone(inside, tmp_path):
    before = cache_stamp(inside)
    config = BUILD / "CPackConfig.cmake"
    output = run(*inside, "cpack", "--verbose", "-G", "TGZ", "--config", config, "-B", tmp_path)
    assert "lib/libgpucap.so" in output
    assert "LD_PRELOAD" not in output
    assert cache_stamp(inside) == before
