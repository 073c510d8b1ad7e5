import io
import json
import sys
import threading

from ipyray.cells.output import CellOutput
from ipyray.cells.output_labels import text_display
from ipyray_runtime.protocol import gateway_pb2 as pb


def printed(text, kind=pb.Output.STDOUT):
    return pb.Output(kind=kind, text=text)


def test_a_script_gets_plain_text(capsys):
    output = CellOutput()
    output.show(printed("no newline"))
    output.note("a note")
    output.show(printed("careful\n", pb.Output.STDERR), "rank 1")
    table = {"data": {"text/plain": "a table", "text/html": "<table>"}, "metadata": {}}
    output.show(printed(json.dumps(table), pb.Output.DISPLAY))
    for kind, text in [(pb.Output.DISPLAY, "0/2"), (pb.Output.UPDATE_DISPLAY, "2/2")]:
        output.show(printed(text_display(kind, "bar", text).text, kind))
    output.close()
    assert capsys.readouterr() == ("no newline\na note\na table\n2/2\n", "[rank 1] careful\n")


def test_a_terminal_erases_its_status_line(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stdout", terminal := Terminal())
    output = CellOutput()
    output.status("uploading", 0.5)
    assert "[##########----------] uploading" in terminal.getvalue()
    output.clear_status()
    output.close()
    assert terminal.getvalue().endswith("\r\x1b[K")
    assert "\n" not in terminal.getvalue()


def test_many_parts_on_many_threads_stay_bounded(capsys):
    output = CellOutput()

    def parts(first):
        for item in range(first, 10_000, 4):
            output.show(printed("working\n" * 30), f"item {item}")

    threads = [threading.Thread(target=parts, args=(first,)) for first in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    output.note("3 items failed")
    output.close()
    shown = capsys.readouterr().out
    assert len(shown) < 1_000_000
    assert "lines omitted" in shown
    assert shown.endswith("3 items failed\n")


def test_a_closed_stream_or_a_malformed_display_never_raises(monkeypatch, capsys):
    monkeypatch.setattr(sys, "stdout", closed := io.StringIO())
    output = CellOutput()
    closed.close()
    output.show(printed("lost\n"))
    output.show(printed("[not a display", pb.Output.DISPLAY))
    output.status("running")
    output.show(printed("still shown\n", pb.Output.STDERR))
    output.close()
    assert capsys.readouterr().err == "still shown\n"
