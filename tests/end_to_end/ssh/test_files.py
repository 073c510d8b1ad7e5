"""The directory in which cells run on a host, and copies to and from it."""

import random

import pytest

from tests.harness import wait_for


@pytest.fixture(scope="module")
def started(machines):
    machines["box"]
    notebook = machines.laptop.open_notebook("files")
    notebook.run("%cluster start files --ssh box --cpus 1\n%remote 1", timeout=300)
    yield notebook
    notebook.attempt("%cluster stop files -f")


@pytest.fixture
def book(started, request):
    """In a folder of the test's own."""
    started.here = started.folder / request.node.name
    started.here.mkdir()
    started.run(f"import os, pathlib\nos.chdir({str(started.here)!r})")
    return started


def there(machines, book, host="box"):
    return machines[host].home / ".local/state/ipyray/files" / str(book.here).lstrip("/")


def fill(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def test_a_written_file_lasts_is_named_once_and_can_be_fetched(book):
    write = "%%remote --isolate\n_ = pathlib.Path('my model.txt').write_text('weights')"
    note = book.run(write).stdout
    assert note.startswith("Wrote `my model.txt` on ") and note.count("\n") == 1
    assert book.run(write).stdout == ""
    assert book.run("%remote pathlib.Path('my model.txt').read_text()").result == "'weights'"
    assert "Copied 1 file (7 bytes) from" in book.run(note.split("`")[3]).stdout
    assert (book.here / "my model.txt").read_text() == "weights"


def test_put_and_get_copy_what_differs_and_keep_what_is_not_theirs(machines, book):
    far, large = there(machines, book), random.Random(0).randbytes(40_000_000)
    fill(book.here, {"data/a": "1", "data/it's/-b $x": "1", "data/c": "1"})
    (book.here / "data/large").write_bytes(large)
    assert book.run("%cluster put data").stdout == "Copied 4 files (40 MB) to `files`.\n"
    assert (far / "data/large").read_bytes() == large
    fill(book.here, {"data/a": "2", "data/c": "2"})
    (book.here / "data/it's/-b $x").unlink()
    (far / "data/c").write_text("edited there")
    said = book.run("%cluster put data").stdout
    assert "Copied 1 file (1 byte) to `files`; 1 unchanged.\nKept `data/c` on the cluster" in said
    assert [(far / "data" / it).read_text() for it in ("a", "c")] == ["2", "edited there"]
    (book.here / "data/large").unlink()
    assert "Kept `data/c` here" in book.run("%cluster get data").stdout
    assert (book.here / "data/large").read_bytes() == large
    assert [(book.here / "data" / it).read_text() for it in ("it's/-b $x", "c")] == ["1", "2"]
    assert book.value("ipyray.cluster().get('data/?', force=True)") == ["data/c"]
    fill(book.here, {"data/c": "3"})
    assert book.value("ipyray.cluster().put(pathlib.Path('data/c'), force=True)") == ["data/c"]
    assert "there is no `dta` in" in book.fails("%cluster put dta", "IpyrayError").message
    assert "no `dta` on the cluster" in book.fails("%cluster get dta", "IpyrayError").message
    assert "relative" in book.fails("%cluster get /etc/hostname", "IpyrayError").message


def test_files_sent_with_a_cell_stay_and_replace_only_their_own(machines, book):
    read = "%%remote --files a.txt {}\npathlib.Path('a.txt').read_text()"
    for text in "12":
        fill(book.here, {"a.txt": text})
        cell = book.run(read.format(""))
        assert (cell.result, cell.stdout) == (repr(text), "")
    book.run("%remote 1")
    (there(machines, book) / "a.txt").write_text("theirs")
    cell = book.run(read.format(""))
    assert cell.result == "'theirs'" and "--files: Kept `a.txt` on box" in cell.stdout
    assert book.run(read.format("--force")).result == "'2'"
    book.run("def text(*_): return len(pathlib.Path('a.txt').read_text())")
    for call in (
        "ipyray.remote(text, files='a.txt', force=True)()",
        "ipyray.actor(lambda: text, name='a', files='a.txt', force=True)()",
        "ipyray.sweep(text, {}, mode='max', files='a.txt', force=True)",
    ):
        (there(machines, book) / "a.txt").write_text("theirs")
        book.run(call)
        assert (there(machines, book) / "a.txt").read_text() == "2"
    assert "goes with --files" in book.fails("%remote --force 1", "IpyrayError").message


@pytest.mark.long
def test_the_command_copies_to_the_directory_of_its_folder(machines, started):
    laptop = machines.laptop
    fill(laptop.folder, {"one.txt": "1"})
    assert "Copied 1 file" in laptop.ipyray("put", "one.txt", "--name", "files")
    (laptop.folder / "one.txt").write_text("mine")
    assert "Kept `one.txt` here" in laptop.ipyray("get", "one.txt", "--name", "files", check=False)
    laptop.ipyray("get", "one.txt", "--name", "files", "--force")
    assert (laptop.folder / "one.txt").read_text() == "1"


@pytest.mark.long
def test_a_workdir_on_two_hosts(machines):
    hosts = [machines["box"], machines["worker1"]]
    notebook, start = machines.laptop.open_notebook(), "%cluster start two --ssh box,worker1"
    hosts[0].as_user("ada", f"mkdir '{hosts[0].home}/my data'")
    start += " --cpus 1 --workdir '~/my data'"
    assert "worker1 has no directory" in notebook.fails(start, "IpyrayError", 300).message
    hosts[1].as_user("ada", f"mkdir '{hosts[1].home}/my data'")
    notebook.run("ipyray.start('two', ssh='box,worker1', cpus=1, workdir='my data')", timeout=300)
    try:
        fill(notebook.folder, {"sub/in.txt": "in", "../above.txt": ""})
        notebook.run("%cluster put sub")
        notebook.run("%cd sub")
        cell = notebook.run("%%remote --each-node\nimport os\nos.getcwd(), open('in.txt').read()")
        assert all(repr((f"{it.home}/my data/sub", "in")) in cell.result for it in hosts)
        write = "%%remote --node worker1\n_ = __import__('pathlib').Path('out').write_text('far')"
        assert "Wrote `out` on worker1" in notebook.run(write).stdout
        notebook.run("%cluster get out")
        assert (notebook.folder / "sub/out").read_text() == "far"
        for code in ("%cluster put ../../above.txt", "%remote --files ../../above.txt 1"):
            assert "outside the --workdir" in notebook.fails(code, "IpyrayError").message
    finally:
        notebook.attempt("%cluster stop two -f")


@pytest.mark.long
def test_sweeps_that_finished_while_the_laptop_was_away_are_fetched_after_the_stop(machines):
    laptop, box = machines.laptop, machines["box"]
    waiting, closed = laptop.open_notebook(), laptop.open_notebook()
    sweep = f"""--metric x --mode max --keep model
import os, time
x = tune.grid_search([1, 2, 3])
while x > 1 and not os.path.exists("{box.home}/away"): time.sleep(0.05)
model = [x] * 3
tune.report(x=x)"""
    for notebook in (waiting, closed):
        notebook.run("%cluster start brief --ssh box --cpus 2 --idle-timeout 15", timeout=300)
    closed.run(f"%%tune left --bg {sweep}")
    closed.restart()
    cell = waiting.submit(f"%%tune awaited {sweep}")
    waiting.wait_until(lambda: any("awaited" in shown["text/plain"] for shown in cell.displays))
    laptop.cut_off()
    try:
        (box.home / "away").touch()
        wait_for(lambda: list(box.home.glob(".local/state/ipyray/**/brief/*/ended.txt")), 150)
    finally:
        laptop.reconnect()
    assert waiting.finish(cell).error is None, cell.traceback
    assert waiting.value("awaited.best.get('model')") == [3, 3, 3]
    closed.run("left = ipyray.load_sweep('left')")
    assert closed.value("[left.state, left.best.get('model')]") == ["done", [3, 3, 3]]
    wait_for(lambda: not any("brief" in line or "original" in line for line in box.left_running()))
