import json
import stat
import subprocess
import sys
from html.parser import HTMLParser

import pytest

from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.explain.explainer import explain
from ipyray_runtime.explain.history import History
from ipyray_runtime.explain.listing import flat
from ipyray_runtime.explain.report import render_report, write_report
from ipyray_runtime.record import events as ev
from ipyray_runtime.record.files import EventFile, read_record, to_dict
from ipyray_runtime.record.redaction import keep_secret, redact

SUBJECT = ev.Subject("job", "données 🚀", notebook="a", cell_number=2)


def stopped(reason):
    return ev.ClusterStopped(reason=reason)


def failed(message, subject=SUBJECT):
    return ev.RunFailed(
        node="n", node_name="head", job="j", subject=subject, error="E", message=message
    )


def test_nested_values_come_back_as_they_were(tmp_path):
    event = ev.Looked(
        job="j",
        subject=SUBJECT,
        state="queued",
        seconds=1.5,
        holders=(ev.Holder(SUBJECT, {"CPU": 2.0}, True),),
        stack=(ev.Frame("f\udcff", 1, "g", "x\n\u2028"),),
    )
    EventFile(tmp_path, "events").append(event)
    [loaded] = read_record(tmp_path)
    assert loaded == event and loaded.holders[0].subject.name == SUBJECT.name
    assert stat.S_IMODE((tmp_path / "events.jsonl").stat().st_mode) == 0o600


def test_it_is_bounded_and_keeps_the_newest(tmp_path):
    journal = EventFile(tmp_path, "events", file_bytes=2000)
    for i in range(500):
        journal.append(stopped(str(i)))
    kept = [int(event.reason) for event in journal]
    assert kept == list(range(kept[0], 500)) and len(kept) > 20
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) < 4400


def test_torn_foreign_and_newer_lines_cost_only_themselves(tmp_path):
    journal = EventFile(tmp_path, "notes")
    good = to_dict(stopped("a"))
    lines = [good | {"format": 99}, good | {"kind": "Later"}, good | {"later": 1}, [1], 7]
    text = "\n".join(map(json.dumps, lines)).encode()
    (tmp_path / "notes.jsonl").write_bytes(text + b'\n\xff\0\n{"format":1,"ki')
    journal.append(stopped("b"))
    assert [event.reason for event in journal] == ["a", "b"]


def read_old(folder, *events):
    lines = (json.dumps({"format": 1, "time": 100.0 + i} | one) for i, one in enumerate(events))
    (folder / "events.jsonl").write_text("\n".join(lines))
    return read_record(folder)


@pytest.mark.parametrize(
    ("words", "code"),
    [
        ("finished", "done"),
        ("failed", "failed"),
        ("was cancelled", "cancelled"),
        ("ended", "ended"),
    ],
)
def test_an_outcome_that_was_stored_in_words_is_a_code_and_reads_as_before(tmp_path, words, code):
    job = {"job": "j", "subject": SUBJECT}
    waiting = {"kind": "Looked", "state": "queued", "seconds": 9, "worker": ""}
    events = read_old(tmp_path, waiting | job, {"kind": "JobEnded", "outcome": words} | job)
    assert events[-1].outcome == code
    assert f"outcome: {words}" in flat(events[-1])["detail"]
    assert f"(cell 2) {words} at " in explain(History(events), SUBJECT.name).summary
    assert explain(History(events)).cause == ("waiting" if code == "cancelled" else "none")


def test_a_stored_keeper_is_the_supervisor(tmp_path):
    states = {"keeper": "running", "gateway": "gone"}
    lost = {"kind": "ContactLost", "cluster": "c", "symptom": "it hung up", "processes": states}
    assert "supervisor running, gateway gone" in str(explain(History(read_old(tmp_path, lost))))


def test_processes_that_write_at_once_lose_nothing(tmp_path):
    code = (
        "import sys, pathlib; from ipyray_runtime.record.supervisor_notes import cluster_stopped\n"
        "for i in range(300): cluster_stopped(pathlib.Path(sys.argv[1]), f'{sys.argv[2]} {i}')"
    )
    writers = [subprocess.Popen([sys.executable, "-c", code, tmp_path, name]) for name in "abc"]
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    assert len({event.reason for event in read_record(tmp_path)}) == 900


def test_a_folder_that_cannot_be_written_raises_nothing(tmp_path):
    (tmp_path / "file").touch()
    EventFile(tmp_path / "file", "events").append(stopped("a"))
    assert read_record(tmp_path / "file") == []


@pytest.mark.parametrize(
    "text",
    [
        "password=hunter2hunter2",
        "DB_PASSWORD: hunter2hunter2",
        "connect(api_key='hunter2 hunter2')",
        '{"access_token": "hunter2hunter2"}',
        'os.environ["AWS_SECRET_ACCESS_KEY"] = "hunter2hunter2"',
        "postgres://me:hunter2hunter2@db/x",
        "Authorization: Bearer hunter2hunter2",
        "run --auth-token hunter2hunter2",
        "hf_hunter2hunter2hunter2",
    ],
)
def test_what_looks_like_a_secret_never_reaches_the_disk(tmp_path, text):
    EventFile(tmp_path, "events").append(failed(text))
    assert "hunter2" not in (tmp_path / "events.jsonl").read_text()


@pytest.mark.parametrize("text", ["max_tokens=512", "tokenizer = load(x)", "http://host:80/a@b"])
def test_ordinary_text_is_left_alone(text):
    assert redact(text) == text


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attrs)

    def handle_data(self, data):
        self.text += data


def test_a_report_keeps_markup_as_text_and_hides_known_secrets():
    keep_secret("zq81-known-value")
    markup = '<script>x</script><img src="y">'
    history = History([failed(f"{markup} zq81-known-value", SUBJECT._replace(name=markup))])
    page = Page(render_report(markup, explain(history), history))
    assert markup in page.text and "zq81" not in page.text
    assert not {"script", "img", "link"} & page.tags and not {"src", "href"} & page.attributes


def test_a_report_replaces_only_another_report(tmp_path):
    history = History([])
    for _ in range(2):
        write_report(tmp_path / "bug.html", "c", explain(history), history)
    notebook = tmp_path / "work.ipynb"
    notebook.write_text("{}")
    with pytest.raises(IpyrayError, match="is no ipyray report"):
        write_report(notebook, "c", explain(history), history)
    with pytest.raises(IpyrayError, match="No such file"):
        write_report(tmp_path / "missing/bug.html", "c", explain(history), history)
    assert notebook.read_text() == "{}"
