"""The value that gpucap.ray.runtime_env returns. These tests start no cluster."""

import subprocess
import textwrap

import pytest


@pytest.fixture
def check(driver_python):
    def run(text):
        program = "import gpucap.ray\nfrom gpucap.ray import runtime_env\n" + textwrap.dedent(text)
        done = subprocess.run([driver_python, "-c", program], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done

    return run


def test_it_needs_no_ray_and_names_no_path_of_the_drivers(check, driver_python):
    done = check("""
        import json, sys
        print(json.dumps(runtime_env()))
        assert "ray" not in sys.modules
    """)
    assert "env_vars" in done.stdout
    assert str(driver_python.parents[1]) not in done.stdout


def test_the_base_is_kept_and_never_changed_and_twice_is_once(check):
    check("""
        import copy
        from ray.runtime_env import RuntimeEnv
        fields = {"env_vars": {"A": "1"}, "pip": ["six"], "worker_process_setup_hook": "a.b"}
        for base in fields, RuntimeEnv(**fields):
            before = copy.deepcopy(dict(base))
            merged = runtime_env(base)
            assert base == before
            assert merged == {**before, "env_vars": {"A": "1", **runtime_env()["env_vars"]}}
            assert runtime_env(merged) == merged
            RuntimeEnv(**merged).serialize()
        assert runtime_env({"env_vars": None}) == runtime_env({}) == runtime_env()
    """)


def test_ray_can_pass_its_text_on_unchanged(check):
    check(r"""
        import re
        (text,) = runtime_env()["env_vars"].values()
        assert "'" not in text
        assert not re.search(r"\$\{?(?!gpucap_)[A-Za-z_]", text)
    """)


@pytest.mark.parametrize("base", [{"image_uri": "mine"}, {"container": {"image": "mine"}}])
def test_a_container_is_left_alone_with_a_warning(check, base):
    done = check(f"assert runtime_env({base}) == {base}")
    assert "num_gpus is not enforced in workers that Ray starts in a container" in done.stderr


def test_a_ray_that_starts_its_workers_in_another_way_gets_a_warning(check, tmp_path):
    assert check("runtime_env()").stderr == ""
    source = tmp_path / "ray/_private/runtime_env/context.py"
    source.parent.mkdir(parents=True)
    source.write_text("os.execvp(command[0], command)")
    (tmp_path / "ray/__init__.py").touch()
    done = check(f"import sys; sys.path.insert(0, '{tmp_path}'); runtime_env()")
    assert "num_gpus is not enforced under this version of Ray" in done.stderr
