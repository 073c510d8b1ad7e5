"""However a cell writes to a large input, just that comes back, and no other run sees it."""

import mmap
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ipyray_runtime.engine import inside
from ipyray_runtime.engine.interface import EngineError, RayFailure
from ipyray_runtime.protocol import CHUNK_BYTES
from ipyray_runtime.protocol.blocks import BLOCK_BYTES
from ipyray_runtime.shipping import Detached, dumps, loads
from ipyray_runtime.worker import attachments
from ipyray_runtime.worker.sharing import mappings, pages
from tests.runtime.shipping.trip import Notebook, Ref, size

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")

SIZE = 1_500_003
SETUP = f"""
import ctypes, os, socket, tempfile, threading
import numpy as np
data = np.random.default_rng(0).integers(0, 100, {SIZE}, "u1")
def by_view(data, at, n, byte): data[::-1][len(data) - at - n : len(data) - at][::3] = byte
def by_memoryview(data, at, n, byte): memoryview(data)[at : at + n] = bytes([byte]) * n
def by_c(data, at, n, byte): ctypes.memset(data.ctypes.data + at, byte, n)
def by_thread(*arguments):
    thread = threading.Thread(target=by_c, args=arguments)
    thread.start(), thread.join()
def by_read(data, at, n, byte):
    with tempfile.TemporaryFile(buffering=0) as file:
        file.write(bytes([byte]) * n)
        os.preadv(file.fileno(), [data[at : at + n]], 0)
def by_socket(data, at, n, byte):
    near, far = socket.socketpair()
    with near, far:
        far.sendall(bytes([byte]) * n)
        near.recv_into(data[at : at + n], n, socket.MSG_WAITALL)
def in_child(*arguments):
    if not (child := os.fork()):
        by_c(*arguments), os._exit(0)
    os.waitpid(child, 0)
def before_fork(data, at, n, byte): by_c(data, at, n, byte), in_child(data, at, n, byte ^ 1)
def undone(data, at, n, byte):
    old = data[at : at + n].copy()
    by_c(data, at, n, byte)
    data[at : at + n] = old
def only_read(data, at, n, byte): data[at : at + n].sum()
"""
WAYS = (
    "by_view by_memoryview by_c by_thread by_read by_socket in_child before_fork undone only_read"
)
edges = st.builds(int.__sub__, st.integers(1, 300).map(mmap.PAGESIZE.__mul__), st.integers(0, 2))
writes = st.tuples(
    st.sampled_from(WAYS.split()),
    st.integers(0, SIZE - 1) | edges | st.just(SIZE - 1),
    st.integers(1, 20_000),
    st.integers(100, 255),
)
seeded = settings(max_examples=20, suppress_health_check=list(HealthCheck))


def cell_of(chosen):
    return "\n".join(
        f"{way}(data, {at}, {min(n, SIZE - at)}, {byte})" for way, at, n, byte in chosen
    )


def check_writes(deliver, chosen):
    local, mixed, other = Notebook(SETUP), Notebook(SETUP, deliver), Notebook(SETUP, deliver)
    before, array = local["data"].copy(), mixed["data"]
    local.local(cell_of(chosen))
    mixed.remote(cell_of(chosen))
    assert mixed["data"] is array and np.array_equal(array, local["data"])
    assert size(mixed.reply) < 2000 + sum(n + 2 * BLOCK_BYTES for _, _, n, _ in chosen)
    # Once while the first run still has its memory, and once in that very memory.
    assert np.array_equal(other.remote("data.copy()"), before)
    mixed.worker.clear()
    mixed.loaded = None
    assert np.array_equal(other.remote("data.copy()"), before)


@seeded
@given(st.lists(writes, min_size=1, max_size=3))
def test_a_write_of_any_kind_comes_back_alone(deliver, chosen):
    check_writes(deliver, chosen)


@pytest.mark.parametrize("way", WAYS.split())
def test_each_kind_of_write_across_a_page_and_at_the_end(deliver, way):
    check_writes(deliver, [(way, 3 * mmap.PAGESIZE - 1, 2, 200), (way, SIZE - 1, 1, 201)])


@seeded
@given(st.lists(writes, min_size=1, max_size=3), st.integers(0, 99))
def test_a_write_to_a_page_that_was_swapped_out_comes_back(mapped, monkeypatch, chosen, seed):
    """The stand-in says of some pages what Linux says of those that it has swapped out."""
    real = pages.read_entries

    def with_swap(first, count):
        entries = np.frombuffer(real(first, count), "u8").copy()
        is_out = np.random.default_rng(seed).random(count) < 0.6
        is_private = entries >> 61 == 0b100
        entries[is_out] = np.where(
            is_private[is_out], np.uint64(1 << 62 | 12345 << 5), np.uint64(0)
        )
        return entries.tobytes()

    with monkeypatch.context() as patch:
        patch.setattr(pages, "read_entries", with_swap)
        check_writes(mapped, chosen)


def refuse(*_):
    raise PermissionError


@pytest.mark.parametrize("read_entries", [refuse, lambda first, count: b""])
def test_all_pages_are_compared_when_the_system_stops_telling(mapped, monkeypatch, read_entries):
    monkeypatch.setattr(pages, "read_entries", read_entries)
    check_writes(mapped, [("by_c", 70_000, 5, 200)])


def test_a_system_that_shows_no_write_is_not_trusted(monkeypatch):
    monkeypatch.setattr(pages, "read_entries", lambda first, count: bytes(8 * count))
    assert not pages.shows_writes.__wrapped__()


def test_writes_on_both_sides_of_a_chunks_end_come_back(deliver):
    notebook = Notebook(
        f"import numpy as np\ndata = np.zeros({CHUNK_BYTES + 99_999}, 'u1')", deliver
    )
    notebook.remote(f"data[{CHUNK_BYTES - 1} : {CHUNK_BYTES + 1}] = data[-1] = 1")
    assert notebook["data"].nonzero()[0].tolist() == [CHUNK_BYTES + n for n in (-1, 0, 99_998)]
    assert size(notebook.reply) < 4 * BLOCK_BYTES


@pytest.mark.parametrize(
    ("make", "change", "read"),
    [
        ("import torch; v = torch.zeros(400_000)", "v[7:9].add_(1)", "v.sum().item()"),
        (
            "import pandas; v = pandas.DataFrame(np.zeros((99_999, 3)))",
            "v.iloc[5, 1] = 2",
            "v.sum().sum()",
        ),
        ("v = [np.zeros(99_999), np.zeros(99_999)]", "v[0][3] = 2", "v[0].sum() - v[1].sum()"),
        ("v = [np.zeros(99_999), np.zeros(99_999)]", "v[1][3] = 2", "v[1].sum() - v[0].sum()"),
        ("v = np.zeros((400, 400), order='F')[::-1]", "v[3, 4] = 2", "v[3, 4] + v[4, 3]"),
        ("v = np.zeros(99_999)", "v += 2", "v.mean()"),
    ],
)
def test_what_holds_the_memory_makes_no_difference(deliver, make, change, read):
    notebook = Notebook(f"import numpy as np\n{make}", deliver)
    assert notebook.remote(read) == 0 and size(notebook.reply) < 2000
    notebook.remote(change)
    assert notebook.local(read) == notebook.remote(read) == 2


def test_a_write_to_a_kept_value_is_kept(deliver):
    notebook = Notebook("import numpy as np", deliver)
    notebook.remote("kept = np.zeros(99_999)", keep=["kept"])
    notebook.remote("kept.sum()")
    notebook.remote("kept[5] = 3")
    assert notebook.remote("float(kept.sum())") == 3


def test_a_job_that_is_pulled_later_brings_its_whole_array(deliver):
    notebook = Notebook(SETUP, deliver)
    wanted = notebook["data"].copy()
    wanted[0] = 200
    reply = notebook.send("data[0] = 200", detached=True)
    notebook["data"][-1] = 201
    Detached(reply, notebook.names, Ref).open(notebook.inputs).apply()
    assert np.array_equal(notebook["data"], wanted)


def test_a_copy_returns_whole_if_the_store_has_lost_the_original(copied, monkeypatch):
    def lost(_):
        raise EngineError(RayFailure("object lost", ""))

    def deliver_and_lose(payload):
        opened = copied(payload)
        monkeypatch.setattr(inside, "fetch", lost)
        return opened

    notebook = Notebook(SETUP, deliver_and_lose)
    notebook.remote("data[9] = 200")
    assert notebook["data"][9] == 200 and size(notebook.reply) > SIZE


def arrive(deliver, value):
    return loads(deliver(dumps(value, {}, label="v")), {})


def test_memory_is_not_lent_again_while_a_view_of_it_lives(deliver):
    kept = arrive(deliver, np.zeros(999_999))[5:7]
    kept[:] = 1
    again = arrive(deliver, np.zeros(999_999))
    assert not again.any()
    again[5] = 2
    assert kept.tolist() == [1, 1]


def test_a_forked_child_keeps_its_input_after_the_run_has_let_go(deliver):
    array = arrive(deliver, np.arange(999_999))
    array[0] = 5
    read, write = os.pipe()
    if not (child := os.fork()):
        os.read(read, 1)
        os._exit(int(array.sum() != np.arange(999_999).sum() + 5))
    del array
    arrive(deliver, np.arange(999_999)).fill(1)
    arrive(deliver, np.ones(999_999, int))
    os.write(write, b"x")
    assert os.waitpid(child, 0)[1] == 0
    os.close(read), os.close(write)


def is_mapped(deliver, value):
    (piece,) = [it for it in deliver(dumps(value, {}, label="v")) if it.original]
    return piece.original.written() is not None


def test_what_a_run_rewrote_is_copied_for_the_next_run_of_that_code(mapped):
    arrive(mapped, np.zeros(99_999))[0] = 1
    assert is_mapped(mapped, np.zeros(99_999))
    arrive(mapped, np.zeros(99_999)).fill(1)
    assert not is_mapped(mapped, np.zeros(99_999))
    assert is_mapped(lambda payload: mapped(payload, code=1), np.zeros(99_999))


def test_past_its_limit_a_process_copies_until_a_mapping_is_free(mapped, monkeypatch):
    monkeypatch.setattr(mappings, "_MOST_MAPPINGS", 3)
    held = [arrive(mapped, np.full(99_999, n)) for n in range(5)]
    assert [int(array[-1]) for array in held] == list(range(5))
    assert not is_mapped(mapped, np.full(99_999, 7))
    del held[0]
    assert is_mapped(mapped, np.full(99_999, 7))


def test_a_folder_that_cannot_be_made_leaves_the_copy(mapped, tmp_path):
    (tmp_path / "shared").touch()
    assert not is_mapped(mapped, np.zeros(99_999))


def files_of_inputs():
    targets = map(os.path.realpath, Path("/proc/self/fd").iterdir())
    return {target for target in targets if "ipyray-input" in target}


def test_a_file_that_no_run_uses_goes_after_a_while(mapped, monkeypatch):
    before = files_of_inputs()
    held = arrive(mapped, np.random.default_rng(1).random(99_999))
    arrive(mapped, np.random.default_rng(2).random(99_999))
    attachments._MAPPINGS._expire()
    assert len(files_of_inputs() - before) == 2
    monkeypatch.setattr(attachments._MAPPINGS, "_idle_seconds", 1e-9)
    attachments._MAPPINGS._expire()
    monkeypatch.setattr(attachments._MAPPINGS, "_idle_seconds", 60)
    assert len(files_of_inputs() - before) == 1 and held[0] < 1


HOLDER = """
import pathlib, sys
from ipyray_runtime.worker.sharing import files
file = files.find_or_make(pathlib.Path(sys.argv[1]), b"digest", 5, [memoryview(b"first")])
print(flush=True), sys.stdin.read()
"""


def test_processes_share_one_file_for_as_long_as_any_has_it(mapped, tmp_path):
    def contents(offered):
        file = mappings.files.find_or_make(tmp_path, b"digest", 5, [memoryview(offered)])
        return file, os.pread(file.descriptor, 9, 0)

    command = [sys.executable, "-c", HOLDER, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        file, found = contents(b"other")
    assert (found, contents(b"other")[1]) == (b"first", b"first")
    with (
        pytest.raises(PermissionError),
        Path(f"/proc/self/fd/{file.descriptor}").open("r+b", 0) as again,
    ):
        again.write(b"x")
    del file
    assert contents(b"other")[1] == b"other"
