"""Builds BUILD_DIR/sim-frameworks: the simulator's libraries with every export of the real ones.

A function is the simulator's where it has one, else an answer from this folder, else a no-op.
Runs in the frameworks' environment, whose NVIDIA wheels give the names.
"""

from __future__ import annotations

import re
import shutil
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).resolve().parent
SIM = HERE.parents[1] / "sim"
WHEELS = Path(sysconfig.get_path("purelib")) / "nvidia"
HEADERS = WHEELS / "cuda_runtime/include"
CUDA_VERSION = 12080

# The simulator's part, and the version to pose as.
LIBRARIES = {
    "libcuda.so.1": ("driver", "570,0,0"),
    "libnvidia-ml.so.1": ("nvml", "570,0,0"),
    "libcudart.so.12": ("runtime", "12,8,0"),
    "libcublas.so.12": ("cublas", "12,8,4"),
    "libcublasLt.so.12": ("cublas_lt", "12,8,4"),
    "libcudnn.so.9": ("cudnn_front", "9,10,2"),
    "libcufft.so.11": ("cufft", "11,3,3"),
    "libcurand.so.10": ("curand", "10,3,9"),
    "libcusolver.so.11": ("cusolver", "11,7,3"),
    "libcusparse.so.12": ("cusparse", "12,5,8"),
}
UNCHANGED = ["libgpusim.so", "libcudnn_graph.so.9"]


def functions(*nm_arguments: str | Path) -> set[str]:
    listing = subprocess.check_output(["nm", "--defined-only", *nm_arguments], text=True)
    return set(re.findall(r" T ((?:cu|__cuda|nvml)\w+)", listing))


def missing_driver_functions(present: set[str]) -> str:
    """No wheel has the driver, so its header gives the names. A no-op never outranks a real row."""
    header = (HEADERS / "cuda.h").read_text()
    names = set(re.findall(r"CUresult CUDAAPI\s+(cu\w+)\(", header))
    names |= set(re.findall(r"#define cu\w+ +(?:\w+\()?(cu\w+_v\d)\b", header))
    rows = (f"ALIAS_ENTRY({name}, 0, 0, nothing);\n" for name in sorted(names - present))
    head = '#include "driver/entry.h"\nstatic CUresult nothing() { return CUDA_SUCCESS; }\n'
    return head + "".join(rows)


def missing_nvml_functions(present: set[str]) -> str:
    """The names that pynvml knows. Each answers "not supported"."""
    names = set(re.findall(r'Pointer\("(nvml\w+)"', (WHEELS.parent / "pynvml.py").read_text()))
    rows = (f'extern "C" int {name}() {{ return 3; }}\n' for name in sorted(names - present))
    return "".join(rows)


def missing_library_functions(soname: str, present: set[str]) -> str:
    names = functions("--dynamic", next(WHEELS.glob(f"*/lib/{soname}")))
    rows = (f"ANSWER({name}, ());\n" for name in sorted(names - present))
    return '#include "answer.h"\n' + "".join(rows)


def build_library(soname: str, build: Path, out: Path) -> None:
    part, version = LIBRARIES[soname]
    work = out / "work"
    archive = build / f"sim/parts/lib{part}.a"
    compiler: list[str | Path] = ["g++", "-std=c++20", "-fPIC", f"-I{SIM}", f"-I{SIM}/include"]
    compiler += [f"-I{HERE}", "-isystem", HEADERS, "-isystem", WHEELS / "cuda_nvcc/include"]

    answers = []
    if (HERE / f"{part}.cpp").exists():
        answers.append(work / f"{part}.o")
        subprocess.run([*compiler, "-c", HERE / f"{part}.cpp", "-o", answers[0]], check=True)
    present = functions(archive, *answers)
    rest = work / f"{part}.cpp"
    symbol_version = ""
    if part == "driver":
        rest.write_text(missing_driver_functions(present))
    elif part == "nvml":
        rest.write_text(missing_nvml_functions(present))
    else:
        rest.write_text(missing_library_functions(soname, present))
        symbol_version = soname
    script = work / f"{part}.map"
    script.write_text(symbol_version + " { global: cu*; __cuda*; nvml*; local: *; };\n")

    compiler += [f'-DGPUSIM_SONAME="{soname}"', f"-DGPUSIM_VERSION={version}"]
    compiler += [f"-DGPUSIM_CUDA_VERSION={CUDA_VERSION}", SIM / "core/identity.cpp", rest, *answers]
    compiler += ["-shared", f"-Wl,-Bsymbolic,-soname,{soname},--version-script={script}"]
    compiler += ["-Wl,--whole-archive", archive, "-Wl,--no-whole-archive,--no-undefined"]
    compiler += [build / "sim/parts/libclient.a", build / "sim/libgpusim.so", "-ldl", "-pthread"]
    subprocess.run([*compiler, "-o", out / soname], check=True)


def main(build: Path) -> None:
    out = build / "sim-frameworks"
    audit = out / "audit.so"
    inputs = [*HERE.glob("*.*"), *(build / "sim/parts").iterdir(), Path(sys.prefix, "pyvenv.cfg")]
    if audit.exists() and all(path.stat().st_mtime < audit.stat().st_mtime for path in inputs):
        return
    print(f"Building the frameworks' stand-ins in {out}")
    shutil.rmtree(out, ignore_errors=True)
    (out / "work").mkdir(parents=True)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda soname: build_library(soname, build, out), LIBRARIES))
    shutil.rmtree(out / "work")
    for name in UNCHANGED:
        (out / name).symlink_to(f"../sim/{name}")
    # CuPy's wheel does not know where NVIDIA's put the real compiler.
    for library in WHEELS.glob("cuda_nvrtc/lib/*.so.*"):
        (out / library.name).symlink_to(library)
    # JAX opens unversioned names.
    for soname in LIBRARIES:
        (out / soname.rpartition(".")[0]).symlink_to(soname)
    subprocess.run(["gcc", "-shared", "-fPIC", HERE / "audit.c", "-o", audit], check=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
