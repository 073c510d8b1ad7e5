"""Both ends of a copy, as two folders."""

import os
import tempfile
import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.process_state import copying, workdir
from ipyray_runtime.process_state.copying import FOREIGN, SAME, Destination


@pytest.fixture(autouse=True, scope="module")
def own_home(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("IPYRAY_HOME", str(tmp_path_factory.mktemp("home")))
        yield


@pytest.fixture
def ends(tmp_path):
    return fill(tmp_path / "from", {}), fill(tmp_path / "to", {})


def fill(root, files):
    root.mkdir(exist_ok=True)
    for name, data in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)
    return root


def contents(root):
    return {str(it.relative_to(root)): it.read_bytes() for it in root.rglob("*") if it.is_file()}


def copy(source, target, *, force=False, batch=7, stop_after=None, disks=1):
    """Each file's verdict, and the bytes that crossed."""
    destination, sent = Destination(target, force=force), 0
    verdicts = {it: destination.judge(it) for it in copying.list_files(source, ["."]).entries}
    wanted = [(entry, at) for entry, at in verdicts.items() if isinstance(at, int)]
    for spans in list(copying.batches(wanted, batch))[:stop_after]:
        data = copying.read_spans(source, spans)
        sent += len(data)
        for _ in range(disks):
            assert Destination(target, force=force).write_spans(spans, data) == {}
    return {entry.path: verdict for entry, verdict in verdicts.items()}, sent


NAMES = st.sampled_from(["a", "b c", "-d", "sub/e", "sub/deep/'f'", "g\n", "[h]*", "\udcff"])
TREES = st.dictionaries(NAMES, st.binary(max_size=30), min_size=1)


@given(TREES, TREES, st.booleans(), st.integers(1, 40), st.integers(0, 5), st.integers(1, 2))
def test_a_copy_adds_what_is_missing_and_harms_nothing(ours, theirs, force, batch, cut, disks):
    with tempfile.TemporaryDirectory() as folder:
        source, target = fill(Path(folder, "from"), ours), fill(Path(folder, "to"), theirs)
        _, first = copy(source, target, force=force, batch=batch, stop_after=cut)
        _, second = copy(source, target, force=force, batch=batch, disks=disks)
        expected = theirs | ours if force else ours | theirs
        assert contents(target) == expected
        assert first + second == sum(len(it) for n, it in expected.items() if theirs.get(n) != it)


def test_only_what_ipyray_left_is_replaced(ends):
    source, target = ends
    fill(source, {"ours": b"1", "edited": b"1", "equal": b"1"})
    fill(target, {"equal": b"1"})
    assert copy(source, target)[0] == {"ours": 0, "edited": 0, "equal": SAME}
    fill(target, {"edited": b"x"})
    fill(source, {"ours": b"2", "edited": b"2", "equal": b"2"})
    assert copy(source, target)[0] == {"ours": 0, "edited": FOREIGN, "equal": FOREIGN}
    assert contents(target) == {"ours": b"2", "edited": b"x", "equal": b"1"}


def test_no_force_deletes_a_folder_or_follows_a_link_out(ends, tmp_path):
    source, target = ends
    outside = fill(tmp_path / "outside", {"file": b"safe"})
    fill(source, dict.fromkeys(["folder", "file/below", "way/file", "link"], b"new"))
    fill(target, {"folder/inside": b"old", "file": b"old"})
    (target / "way").symlink_to(outside)
    (target / "link").symlink_to(outside / "file")
    assert copy(source, target)[0]["link"] == FOREIGN
    verdicts, _ = copy(source, target, force=True)
    assert [name for name, verdict in verdicts.items() if verdict == 0] == ["link"]
    assert contents(outside) == {"file": b"safe"}
    assert contents(target) == {"folder/inside": b"old", "file": b"old", "link": b"new"}


def test_a_name_from_the_other_end_cannot_lead_out(ends, tmp_path):
    source, target = ends
    (entry,) = copying.list_files(fill(source, {"x": b"1"}), ["x"]).entries
    for path in ("../x", str(tmp_path / "x"), "new/../../x"):
        assert "leads out" in Destination(target, force=True).write(
            entry._replace(path=path), 0, memoryview(b"1")
        )
    assert not (tmp_path / "x").exists()


def test_modes_and_empty_folders_cross_and_what_cannot_is_named(ends):
    source, target = ends
    (fill(source, {"run.sh": b""}) / "empty").mkdir()
    (source / "run.sh").chmod(0o755)
    (source / "loop").symlink_to(source)
    os.mkfifo(source / "pipe")
    copy(source, target)
    assert (target / "empty").is_dir() and (target / "run.sh").stat().st_mode & 0o777 == 0o755
    listing = copying.list_files(source, [".", "*.csv"])
    assert (listing.left_out, listing.unmatched) == (["loop", "pipe"], ["*.csv"])


def test_a_file_that_changes_on_its_way_does_not_arrive(ends):
    source, target = ends
    (entry,) = copying.list_files(fill(source, {"x": b"12"}), ["x"]).entries
    with pytest.raises(IpyrayError, match="`x` changed while"):
        Destination(target, force=False).write(entry, 0, memoryview(b"13"))
    assert contents(target) == {}


def test_the_start_of_an_older_version_gives_way(ends):
    source, target = ends
    copy(fill(source, {"x": b"1" * 20}), target, stop_after=1)
    copy(fill(source, {"x": b"2" * 20}), target)
    assert contents(target) == {"x": b"2" * 20}


def test_a_new_file_is_found_beside_much_old_data(tmp_path):
    fill(tmp_path, {f"data{n % 3}/{n}": b"" for n in range(2500)} | {"runs/old/log": b""})
    for path in tmp_path.rglob("*"):
        os.utime(path, (0, time.time() - 60))
    since = workdir.moment()
    fill(tmp_path, {"runs/old/model.pt": b"", ".cache/x": b"", "out.csv": b""})
    found = workdir.written_since(since, str(tmp_path))
    assert found == [str(tmp_path / "out.csv"), str(tmp_path / "runs/old/model.pt")]
