"""The release binaries under glibc 2.17's own loader and libraries, with CUDA 10 and cuDNN 7."""

import re
import shutil

import pytest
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
# glibc unloads a module, and libdl with it, once others have been used a few times.
CONVERTING = """
#include <iconv.h>
#include <stdlib.h>
int main(void) {
  int i;
  iconv_close(iconv_open("MINE", "UTF-8"));
  for (i = 0; i < 5; ++i) iconv_close(iconv_open("OTHER", "UTF-8"));
  for (i = 0; i < 8; ++i) malloc(1 << 20); /* takes libdl's old address */
  iconv_close(iconv_open("MINE", "UTF-8"));
  return 0;
}
"""
CONVERTS = "int gconv(void) { return 0; }"
PRINTING = """
#include <stdio.h>
#include <stdlib.h>
int main(int count, char** words) { return puts(getenv(words[1])) < 0; }
"""
LIBRARY = DIST / "gpucap-hardware/lib/libgpucap.so"


def compile_for_old_glibc(source, output, *options):
    (compiler,) = CACHE.glob("toolchain/bin/*-conda-linux-gnu-gcc")
    loader = f"-Wl,--dynamic-linker={OLD_LOADER}"
    run(compiler, "-x", "c", "-", "-o", output, loader, *options, input=source)
    return output


def test_a_program_that_gets_libdl_only_later_runs_as_before(tmp_path):
    compile_for_old_glibc(CONVERTER + CONVERTS, tmp_path / "MINE.so", "-shared", "-fPIC", "-ldl")
    compile_for_old_glibc(CONVERTS, tmp_path / "OTHER.so", "-shared", "-fPIC")
    program = compile_for_old_glibc(CONVERTING, tmp_path / "program")
    modules = "module INTERNAL MINE// MINE 1\nmodule INTERNAL OTHER// OTHER 1\n"
    (tmp_path / "gconv-modules").write_text(modules)
    env = {"LD_LIBRARY_PATH": OLD_GLIBC, "GCONV_PATH": tmp_path, "GPUCAP_FRACTION": 0.5}
    for preload in "", LIBRARY:
        assert run(program, env={**env, "LD_PRELOAD": preload}) == "1 0 0\n" * 2


@pytest.mark.parametrize(
    "setting, variable, value",
    [
        ({"GPUCAP_GROWTH": 1}, "TF_FORCE_GPU_ALLOW_GROWTH", "true"),
        ({"GPUCAP_CONFIG": "gpucap.conf"}, "GPUCAP_CONFIG", "{folder}/gpucap.conf"),
    ],
)
def test_a_program_without_libdl_passes_settings_on(tmp_path, setting, variable, value):
    program = compile_for_old_glibc(PRINTING, tmp_path / "program")
    (tmp_path / "gpucap.conf").write_text("GPUCAP_FRACTION = 0.5\n")
    env = {"LD_LIBRARY_PATH": OLD_GLIBC, "LD_PRELOAD": LIBRARY, **setting}
    assert run(program, variable, env=env, cwd=tmp_path) == value.format(folder=tmp_path) + "\n"
