"""The release binaries under glibc 2.17's own loader and libraries, with CUDA 10 and cuDNN 7."""

import re
import shutil

from support import CACHE, DIST, ROOT, run

(OLD_GLIBC,) = CACHE.glob("toolchain/*/sysroot/lib64")
(OLD_LOADER,) = OLD_GLIBC.glob("ld-linux*")


def test_the_hardware_suite_passes(tmp_path):
    suite = shutil.copytree(DIST / "gpucap-hardware", tmp_path / "suite")
    python = tmp_path / "python/bin/python"
    python.parent.mkdir(parents=True)
    (tmp_path / "python/lib").symlink_to(CACHE / "python-3.8/lib")
    shutil.copy(CACHE / "python-3.8/bin/python", python)
    for program in python, suite / "bin/gpucap":
        run("patchelf", "--set-interpreter", OLD_LOADER, program)

    # Only what a machine of that age has.
    old_cuda = tmp_path / "cuda"
    old_cuda.mkdir()
    names = "cuda.so.1 nvidia-ml.so.1 cudart.so.10.1 cublas.so.10 cudnn.so.7 gpusim.so"
    for name in names.split():
        shutil.copy(ROOT / f"build-portable/sim/cuda10/lib{name}", old_cuda)

    env = {"LD_LIBRARY_PATH": f"{old_cuda}:{OLD_GLIBC}", "GPUSIM_CARD": tmp_path / "card"}
    table = run(python, suite / "run.py", "--fill", env=env)
    assert "CUDA 10.1 driver" in table and "glibc 2.17" in table
    for row in (
        *("cap: runtime", "cap: array", "report: refused cudaMalloc", "group: one cap for three"),
        *("cure: reserve, cuBLAS", "cure: reserve, cuDNN", "cure: held reserve, cuDNN"),
        *("gpucap ps and set", "gpucap doctor"),
    ):
        assert re.search(rf"^{row} +pass ", table, re.M), table


# glibc loads a character set's module by itself, as it does NSS's. This one needs libdl.
CONVERTER = """
#include <dlfcn.h>
#include <stdio.h>
__attribute__((constructor)) static void use_libdl(void) {
  void* libm = dlopen("libm.so.6", RTLD_NOW);
  printf("%d %d", dlsym(libm, "cos") != NULL, dlsym(libm, "cuInit") != NULL);
  printf(" %d\\n", dlclose(libm));
}
"""
CONVERTING = """
#include <iconv.h>
int main(void) { iconv_open("MINE", "UTF-8"); return 0; }
"""


def test_a_program_that_gets_libdl_only_later_runs_as_before(tmp_path):
    (compiler,) = CACHE.glob("toolchain/bin/*-conda-linux-gnu-gcc")
    build = [compiler, "-x", "c", "-", "-o"]
    run(*build, tmp_path / "MINE.so", "-shared", "-fPIC", "-ldl", input=CONVERTER)
    run(*build, tmp_path / "program", f"-Wl,--dynamic-linker={OLD_LOADER}", input=CONVERTING)
    (tmp_path / "gconv-modules").write_text("module INTERNAL MINE// MINE 1\n")
    env = {"LD_LIBRARY_PATH": OLD_GLIBC, "GCONV_PATH": tmp_path, "GPUCAP_FRACTION": 0.5}
    for preload in "", DIST / "gpucap-hardware/lib/libgpucap.so":
        assert run(tmp_path / "program", env={**env, "LD_PRELOAD": preload}) == "1 0 0\n"
