"""The shipped PTX and the child's stages, executed by the stand-in in this process."""

import ctypes
import struct

import pytest

from remediator.gputest import arithmetic, child, cuda, memory
from remediator.gputest.device import WrongDataError
from tests.gputest.standin import address

FIRST, SECOND = address(0), address(1)
GIB = 1 << 30


def stage(worker, name, *gpus):
    return worker.obey(name, list(gpus or [FIRST]), 0)


@pytest.mark.parametrize("name", ["start", "memory", "fp32", "fp64", "tensor", "host"])
def test_a_healthy_gpu_passes_and_gets_its_memory_back(worker, name):
    healthy = worker(1)
    assert stage(healthy, name).kind == "passed"
    free, total = healthy._device(FIRST).memory()
    assert free == total


@pytest.mark.parametrize("bit", [0, 31, 32, 63])
def test_one_stuck_bit_is_found_and_named(worker, bit):
    offset = 60 << 10
    outcome = stage(worker(1, f"0 stuck_bit {offset * 8 + bit}"), "memory")
    assert outcome.kind == "wrong"
    assert outcome.detail.startswith("wrong data in 1 of ")
    assert outcome.detail.endswith(f"first at {(1 << 40) + (10 << 10):#x}, in the bits {1 << bit:#x}")


def test_a_write_that_lands_in_another_chunk_is_found(worker):
    assert stage(worker(1, "0 dead_line 16"), "memory").kind == "wrong"


@pytest.mark.parametrize("name", arithmetic.SUMS)
def test_one_wrong_product_is_found_and_its_sm_named(worker, name):
    outcome = stage(worker(1, "0 attribute:16 2", f"0 wrong:{name} 1"), name)
    assert outcome.kind == "wrong"
    assert outcome.detail.startswith("wrong sums in 1 of 4,096 threads on SM 1: ")


@pytest.mark.parametrize(
    ("setting", "name"),
    [("idle:check 1", "memory"), ("idle:fill 1", "memory"), ("idle:fp32 1", "fp32"), ("wrong:tensor -2", "tensor")],
)
def test_a_kernel_that_gets_nothing_right_is_suspected_itself(worker, setting, name):
    assert stage(worker(1, f"0 {setting}"), name).kind == "suspect"


def test_two_kernels_that_agree_on_a_mistake_do_not_pass(worker):
    mistaken = worker(1)
    mistaken._sources["memory.ptx"] = mistaken._sources["memory.ptx"].replace(b"%word, 32;", b"%word, 31;")
    assert stage(mistaken, "memory").kind == "suspect"


def test_a_bit_that_flips_on_the_way_to_the_host_is_found(worker):
    assert stage(worker(1, "0 host_flips 8192"), "host").detail.startswith("wrong data in 1 of 1,024 words")


@pytest.mark.parametrize(("fault", "kind"), [("peer_flips", "wrong"), ("peer_drops", "suspect")])
def test_a_broken_peer_path_is_found_in_its_direction(worker, fault, kind):
    pair = worker(2, f"0 {fault}:1 1")
    assert stage(pair, "peer", FIRST, SECOND).kind == kind
    assert stage(pair, "peer", SECOND, FIRST).kind == "passed"


def test_a_gpu_can_be_tested_with_more_peers_than_it_can_have_at_once(worker):
    several = worker(4, "* most_peers 1", "3 no_peers 1")
    assert [stage(several, "peer", FIRST, address(peer)).kind for peer in (1, 2, 3)] == ["passed", "passed", "skipped"]


def test_the_memory_kernels_index_past_4_gib(worker):
    """Only the last block of a huge grid is executed. Its threads have numbers beyond 2^32."""
    block = (1 << 24) + 1
    device = worker(1, f"0 memory {33 * GIB}", f"0 first_block {block}")._device(FIRST)
    device.blocks, offset, pattern = block + 1, block * 256 * 8, memory.Pattern(0x9E37_79B9_7F4A_7C15, 7)
    with device.allocated(offset + 2048) as start, device.allocated(32) as tally:
        buffer = memory.Buffer(start, offset + 2048, start)
        memory.fill(device, [buffer], pattern)
        expected = tuple(pattern.word(start + offset + 8 * number) for number in range(256))
        assert struct.unpack("<256Q", device.read(start + offset, 2048)) == expected
        device.call("cuMemsetD32_v2", start + offset + 16, 0, 1)
        device.call("cuMemcpyHtoD_v2", tally, struct.pack("<4Q", 0, 0, 2**64 - 1, 0), 32)
        device.launch(device.kernel("memory.ptx", "check"), *map(ctypes.c_uint64, (*buffer, *pattern, tally)))
        assert struct.unpack("<3Q", device.read(tally, 24)) == (256, 1, start + offset + 16)


@pytest.mark.parametrize(
    ("name", "bits", "terms", "limit"), [("fp32", 11, 1, 24), ("fp64", 26, 1, 53), ("tensor", 8, 8, 20)]
)
def test_the_longest_launch_is_still_exact(name, bits, terms, limit):
    """No stand-in has the time for that many rounds, so this is the arithmetic of the largest values."""
    kind = arithmetic.SUMS[name]
    source = (child.KERNELS / kind.file).read_text().partition(f".entry {name}")[2].partition(".entry")[0]
    assert f"shr.u32 %random, %random, {32 - bits};" in source
    assert 7 + terms * kind.most_rounds + terms * (2**bits - 1) ** 2 < 2**limit
    assert kind.start + kind.per_round * kind.most_rounds < 2**24


def test_launches_grow_until_they_can_be_timed_and_no_further(worker):
    device = worker(1, "0 slow -50")._device(FIRST)
    before = []
    timed = device.timed
    device.timed = lambda *work: before.append(timed(*work)) or before[-1]
    next(arithmetic.launches(device, "fp32"))
    assert len(before) > 1
    assert max(before[:-1]) < 0.05 <= before[-1] < 0.1


@pytest.mark.parametrize(
    ("settings", "least", "most"),
    [((), 0.85, 0.9), (("0 attribute:18 1",), 0.2, 0.25), (("0 allocations 6",), 0.1, 0.2)],
    ids=["its own memory", "the host's memory", "another process takes the rest"],
)
def test_how_much_memory_is_taken(worker, settings, least, most):
    outcome = stage(worker(1, *settings), "memory")
    assert outcome.kind == "passed"
    assert least <= outcome.size / (128 << 10) <= most


@pytest.mark.parametrize(
    ("settings", "name", "kind"),
    [
        (["used 65536"], "start", "skipped"),
        (["used 65536", "attribute:100 1"], "start", "passed"),  # on Grace, that may be the page cache
        (["attribute:75 3"], "start", "skipped"),
        (["attribute:75 7"], "tensor", "skipped"),
        (["attribute:75 7", "attribute:76 5"], "tensor", "passed"),
        (["attribute:75 5"], "fp64", "passed"),
        (["allocations 0"], "memory", "unknown"),
        (["fail:cuInit 802"], "start", "unknown"),
        (["fail:cuDevicePrimaryCtxRetain 46"], "start", "unknown"),
        (["fail:cuModuleLoadDataEx 221"], "memory", "unknown"),
        (["error:check 214"], "memory", "hardware"),
        (["error:fp32 700"], "fp32", "suspect"),
        (["error:fp32 702"], "fp32", "suspect"),
        (["error:fp32 702", "attribute:17 1"], "fp32", "unknown"),
    ],
)
def test_what_is_not_wrong_data(worker, settings, name, kind):
    assert stage(worker(1, *(f"* {setting}" for setting in settings)), name).kind == kind


def test_the_compilers_complaint_is_passed_on(worker):
    broken = worker(1)
    broken._sources["fma.ptx"] = broken._sources["fma.ptx"].replace(b"fma.rn.f64", b"fma.rz.f64")
    outcome = stage(broken, "fp32")
    assert outcome.kind == "unknown"
    assert "CUDA_ERROR_INVALID_PTX (218) for fma.ptx: line " in outcome.detail


def test_a_failed_clean_up_does_not_hide_wrong_data(worker):
    device = worker(1, "0 wrong:fp32 0", "0 fail:cuMemFree_v2 999")._device(FIRST)
    with pytest.raises(WrongDataError):
        next(arithmetic.launches(device, "fp32"))


def test_a_missing_library_is_named(tmp_path):
    with pytest.raises(cuda.CudaError, match="CUDA library cannot be loaded"):
        cuda.Cuda(str(tmp_path / "libcuda.so.1"))
