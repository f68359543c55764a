"""Jobs that are still running under the previous release's library, beside new ones."""

import pytest
from server import GRANTED, MIB, OLD_LIBRARY, REFUSED

IN_GROUP = "GPUCAP_GROUP=sweep GPUCAP_LIMIT=3G"
NEW_MEMBERS = {
    "plain": f"LD_PRELOAD=libgpucap.so {IN_GROUP}",
    "under a quota": f"LD_PRELOAD=libgpucap.so {IN_GROUP}",
    "nested under a quota": "gpucap run --group sweep --limit 3G -- gpucap run --limit 2560M --",
}


@pytest.fixture
def upgraded(server, old_library):
    """The new package is installed, and each job names its own library."""
    # With no reserve, a cap holds just the contexts and what the tests allocate.
    server.run("root", "rm /etc/ld.so.preload; echo GPUCAP_RESERVE=0 >>/etc/environment")
    return server


def start_old(server, settings):
    job = server.start("user1", f"LD_PRELOAD={OLD_LIBRARY} {settings}")
    assert OLD_LIBRARY in server.copies_of_gpucap(job)
    return job


@pytest.mark.parametrize("user", ["user1", "root"])
def test_ps_and_set_reach_an_old_job(upgraded, user):
    old = start_old(upgraded, "GPUCAP_LIMIT=3G")
    assert old.ask("allocate=1024") == GRANTED
    row = upgraded.row(old, user)
    assert row["cap"] == 3072 * MIB and row["peak"] == row["used"] == row["device_used"]
    upgraded.run(user, f"gpucap set {old.pid} --limit 2G")
    assert old.ask("allocate=1024") == REFUSED
    assert upgraded.row(old, user)["cap"] == 2048 * MIB


def test_trim_says_that_the_library_is_too_old(upgraded):
    old = start_old(upgraded, "GPUCAP_LIMIT=3G")
    done = upgraded.attempt("user1", f"gpucap trim {old.pid}")
    assert done.returncode == 1 and "old" in done.stdout
    assert old.ask("allocate=1024") == GRANTED


@pytest.mark.parametrize("new_member", NEW_MEMBERS)
@pytest.mark.parametrize("order", [("old", "new"), ("new", "old")], ids="-then-".join)
def test_old_and_new_jobs_share_a_groups_cap(upgraded, order, new_member):
    """Whichever comes first makes the state file, which the other must open."""
    if new_member == "plain":
        upgraded.configure("")
    starters = {
        "old": lambda: start_old(upgraded, IN_GROUP),
        "new": lambda: upgraded.start("user1", NEW_MEMBERS[new_member]),
    }
    assert upgraded.run("root", "ls /dev/shm") == "gpucap-shared\n"
    first, second = [starters[release]() for release in order]
    assert first.errors() == second.errors() == ""

    assert first.ask("allocate=1536") == GRANTED
    assert second.ask("allocate=1536") == REFUSED
    assert second.ask("allocate=512") == GRANTED
    assert first.ask("allocate=512") == REFUSED

    upgraded.run("user1", "gpucap set --group sweep --limit 3584M")
    assert first.ask("allocate=384") == GRANTED
    assert second.ask("allocate=384") == GRANTED
    assert second.ask("allocate=384") == REFUSED

    # The other's share comes back when it is killed.
    upgraded.run("root", f"kill -9 {first.pid}")
    first.end()
    assert second.ask("allocate=1024") == GRANTED


def test_a_new_jobs_quota_counts_the_users_old_job(upgraded):
    assert start_old(upgraded, "GPUCAP_LIMIT=3G").ask("allocate=2048") == GRANTED
    new = upgraded.start("user1", "LD_PRELOAD=libgpucap.so")
    assert new.ask("allocate=2048") == REFUSED
    assert new.ask("allocate=1024") == GRANTED
