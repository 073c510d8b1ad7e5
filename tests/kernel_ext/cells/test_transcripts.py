import pytest

from ipyray.cells import transcripts
from ipyray.cells.transcripts import Transcript


@pytest.fixture
def sent():
    yield []
    transcripts.forget("cell")


@pytest.fixture
def transcript(sent):
    return Transcript("job", "cell", 3, lambda *message: sent.append(message))


def say(transcript, *texts):
    for text in texts:
        transcript.send("stream", {"name": "stdout", "text": text})


def missed(transcript, number):
    return [it.get("text") or it.get("data") for _, it in transcript.since(number)["messages"]]


def test_a_page_gets_what_follows_its_status_line_and_only_the_last_update(transcript, sent):
    def status(kind, text):
        content = {"metadata": {"ipyray_status": True}, "transient": {"display_id": "line"}}
        transcript.send(kind, {"data": text, **content})

    say(transcript, "a")
    status("display_data", "queued")
    shown = sent[-1][1]["metadata"]["ipyray_shown"]["number"]
    status("update_display_data", "running")
    say(transcript, "b")
    status("update_display_data", "done")
    assert missed(transcript, shown) == ["b", "done"]


def test_what_no_longer_fits_is_said_to_be_omitted(transcript, monkeypatch):
    monkeypatch.setattr(transcripts, "BYTES_KEPT", 500)
    say(transcript, *"abcd")
    assert missed(transcript, 1) == ["... earlier output omitted ...\n", "c", "d"]
    assert missed(transcript, 2) == ["c", "d"]


def test_a_cell_that_ran_again_is_sent_nothing_of_its_earlier_job(transcript, sent):
    say(transcript, "a")
    transcripts.forget("cell")
    say(transcript, "b")
    assert [metadata for *_, metadata in sent] == [{"ipyray_job": "job"}, {}]
