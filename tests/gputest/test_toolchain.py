"""The kernels against NVIDIA's real assembler, and the binding against the real cuda.h."""

import ctypes
import re
import subprocess

import pytest

from remediator.gputest import arithmetic, child, cuda
from tests.gputest import standin

# Maxwell to Blackwell, as docs/gpu-test.md claims.
ARCHITECTURES = (50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 89, 90, 100, 101, 103, 120, 121)
OLDEST = {"memory.ptx": (5, 0)} | {kind.file: kind.capability for kind in arithmetic.SUMS.values()}


def test_every_shipped_file_is_used():
    assert {file.name for file in child.KERNELS.iterdir()} == set(OLDEST)


@pytest.mark.parametrize("file", OLDEST)
@pytest.mark.parametrize("numbers", [(90,), pytest.param(ARCHITECTURES, marks=pytest.mark.lab)], ids=["one", "every"])
def test_ptxas_assembles_the_kernels_for_the_architectures(file, numbers, tmp_path):
    ptxas = standin.nvidia_file("nvidia-cuda-nvcc-cu12", "ptxas")
    kernels = re.findall(r"\.entry (\w+)", (child.KERNELS / file).read_text())
    for number in numbers:
        if divmod(number, 10) >= OLDEST[file]:
            flags = ["--warning-as-error", "--warn-on-spills", f"--gpu-name=sm_{number}", "-o", tmp_path / "out"]
            subprocess.run([ptxas, *flags, child.KERNELS / file], check=True)
            assert all(f".text.{name}".encode() in (tmp_path / "out").read_bytes() for name in kernels)


def compile_c(source, *flags):
    command = ["gcc", standin.include_flag(), *flags, "-xc", "-"]
    return subprocess.run(command, input=f"#include <cuda.h>\n{source}", stdout=subprocess.PIPE, text=True, check=True)


def test_every_constant_and_signature_is_that_of_cuda_h():
    header = " ".join(compile_c("", "-E", "-P").stdout.split())
    claims = [f"{name} == {value}" for name, value in vars(cuda).items() if name.startswith(("CU_", "CUDA_"))]
    for name, arguments in cuda.SIGNATURES.items():
        parameters = re.search(rf"CUresult\s+{name}\s*\((.*?)\);", header, re.S)[1]  # under the name after macros
        types = [] if parameters == "void" else [re.sub(r"\w+\s*$", "", each) for each in parameters.split(",")]
        for declared, ours in zip(types, arguments, strict=True):
            claims.append(f"sizeof({declared}) == {ctypes.sizeof(ours)}")
            if issubclass(ours, ctypes._Pointer):
                claims.append(f"sizeof(*({declared})0) == {ctypes.sizeof(ours._type_)}")
    assert len(claims) > 100
    compile_c("".join(f'_Static_assert({claim}, "{claim}");\n' for claim in claims), "-fsyntax-only")
