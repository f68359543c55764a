"""What `gpucap doctor` finds on a server, and whether its advice mends it."""

import re

import pytest
from server import QUOTA, queued


def findings(server, user):
    done = server.attempt(user, "gpucap doctor")
    assert done.returncode == 1, done.stdout
    return done.stdout


def test_a_mistake_in_someone_elses_section(server):
    server.configure("GPUCAP_QUOTA = 50%\n[unix-group students]\nGPUCAP_QUOTA = lots\n")
    assert "/etc/gpucap.conf:3" in findings(server, "root")


@pytest.mark.parametrize("whole", ["100%", "1T"])
def test_a_quota_of_the_whole_device_is_no_fault(server, whole):
    server.configure(f"GPUCAP_QUOTA = 50%\n[user root]\nGPUCAP_QUOTA = {whole}\n")
    assert "would have a whole GPU" in server.run("root", "gpucap doctor")
    assert "would be capped" in server.run("root", "gpucap doctor --fraction 0.5")
    assert "would be capped" in server.run("user1", "gpucap doctor")


def test_a_wrong_path_to_the_library(server):
    server.run("root", "sed -i s,/usr/lib/,/usr/local/lib/, /etc/ld.so.preload")
    try:
        assert "the gpucap that /etc/ld.so.preload names" in findings(server, "root")
    finally:
        server.run("root", "sed -i s,/usr/local/lib/,/usr/lib/, /etc/ld.so.preload")


def test_a_file_that_only_root_can_read(server):
    server.run("root", "chmod 600 /etc/gpucap.conf")
    assert "chmod 644 /etc/gpucap.conf" in findings(server, "root")


@pytest.mark.parametrize("user", ["user1", "user2", "root"])
@pytest.mark.parametrize("folder", ["/dev/shm/gpucap-shared", "/run/gpucap"])
def test_a_folder_that_an_ordinary_user_owns(server, folder, user):
    server.run("root", f"chown user2 {folder}")
    said = findings(server, user)
    assert f"{folder} belongs to user2" in said
    server.run("root", re.search("as root, run: (.*)", said)[1])
    server.run(user, "gpucap doctor")


def test_mending_the_machines_folder_keeps_the_reservations_in_it(server):
    server.run("root", "chown user2 /run/gpucap")
    assert server.launch("user1", queued(QUOTA)).pid
    server.run("root", re.search("as root, run: (.*)", findings(server, "root"))[1])
    server.enqueue("user1", QUOTA)


@pytest.mark.parametrize(
    "fault, advice",
    [
        ("cat /dev/zero >/dev/shm/filler", "make room"),
        ("mkdir /dev/shm/gpucap-$(id -u user1)", "have root remove /dev/shm/gpucap-"),
    ],
)
def test_the_advice_is_to_mend_a_folder_and_not_to_move_out_of_it(server, fault, advice):
    """A job that moved would leave its user's groups and the machine's queue."""
    server.attempt("user2", fault)
    said = server.attempt("user1", "gpucap doctor").stdout
    assert advice in said and not re.search(r"GPUCAP_\w+_DIR", said)
