import pytest

from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.protocol import sweeps_pb2 as spb
from ipyray_runtime.sweeps.store import mirror


class Gateway:
    def __init__(self, run):
        self.run = run

    def call(self, method, request, *_):
        if method == "Sweeps/Read":
            return mirror.read(self.run, request)
        return mirror.listing(self.run, request.trial if request.HasField("trial") else None)


def test_a_trials_folder_is_copied_on_request_and_nothing_outside_it(rig, tmp_path):
    run = rig("0", samples=2).finish().run
    for number in (0, 1):
        (run.directory_of(number) / "plots").mkdir(parents=True)
        (run.directory_of(number) / "plots/loss curve.txt").write_text(str(number))
    (run.directory_of(0) / "link").symlink_to(run.lock)
    copy, _ = mirror.pull(Gateway(run), tmp_path / "laptop", run.manifest.id)
    mirror.pull_directory(Gateway(run), copy, 0)
    files = [path for path in (copy.folder / "trials").rglob("*") if path.is_file()]
    assert files == [copy.directory_of(0) / "plots/loss curve.txt"] and files[0].read_text() == "0"
    for path in ("trials/0/link", "trials/../lock"):
        with pytest.raises(IpyrayError, match="not a file of a sweep"):
            mirror.read(run, spb.SweepFile(path=path))
