import json
import re

from hypothesis import given, settings
from hypothesis import strategies as st

from ipyray.cells.output_labels import Labels, text_display
from ipyray_runtime.output.flood import Flood, Item
from ipyray_runtime.output.outbox import Outbox
from ipyray_runtime.protocol import gateway_pb2 as pb

STDOUT = pb.Output.STDOUT
OMITTED = re.compile(r"\.\.\. ([\d,]+) lines? omitted \.\.\.")


class Screen:
    def __init__(self, head=20_000, tail=5_000):
        self.now = 0.0
        self.items = []
        self.flood = Flood(self.items.append, head, tail, clock=lambda: self.now)

    def write(self, text, after=0.0):
        self.now += after
        self.flood.add(Item(STDOUT, text))
        self.flood.tick()

    @property
    def text(self):
        return "".join(item.text for item in self.items if item.kind == STDOUT)


@settings(max_examples=40)
@given(
    rows=st.integers(1, 6_000),
    cuts=st.lists(st.integers(1, 9_000), min_size=1, max_size=6),
    pause=st.sampled_from([0.0, 0.01, 0.3]),
)
def test_each_line_is_shown_whole_or_counted_wherever_the_chunks_end(rows, cuts, pause):
    screen = Screen()
    text = "".join(f"row {row}\n" for row in range(rows))
    start = turn = 0
    while start < len(text):
        size = cuts[turn % len(cuts)]
        screen.write(text[start : start + size], after=pause)
        start, turn = start + size, turn + 1
    screen.flood.finish()

    expected = 0
    for line in screen.text.splitlines():
        if gap := OMITTED.fullmatch(line):
            expected += int(gap[1].replace(",", ""))
        else:
            assert line == f"row {expected}"
            expected += 1
    assert expected == rows
    assert screen.text.startswith("row 0\n")
    assert screen.text.endswith(f"row {rows - 1}\n")


def test_a_slow_loop_streams_for_ever():
    screen = Screen()
    for epoch in range(5_000):
        screen.write(f"epoch {epoch}: loss 0.123456, accuracy 0.987654\n", after=0.1)
        assert screen.items[-1].text.startswith(f"epoch {epoch}:")


def test_a_lasting_flood_shows_signs_of_life_and_streams_again_once_it_is_slow():
    screen = Screen()
    for second in range(600):
        screen.write(f"second {second}\n" * 5_000, after=1.0)
    assert "second 590" in screen.text or "second 595" in screen.text
    assert len(screen.text) < 100_000
    for step in range(20):
        screen.write(f"calm {step}\n", after=1.0)
    assert screen.items[-1].text == "calm 19\n"


def test_one_endless_line_is_cut_too():
    screen = Screen()
    screen.write("a" + "é" * 5_000_000 + "z")
    screen.flood.finish()
    assert re.fullmatch(r"aé+\n\.\.\. [\d,]+ characters omitted \.\.\.\né+z", screen.text)
    assert len(screen.text.encode()) < 26_000


def test_a_figure_in_a_flood_of_text_is_shown_in_its_place():
    screen = Screen()
    screen.write("before\n" * 100_000)
    screen.flood.add(Item(pb.Output.DISPLAY, "figure"))
    screen.write("after\n" * 100_000)
    screen.flood.finish()
    texts = [item.text for item in screen.items]
    place = texts.index("figure")
    assert texts[place - 1].endswith("before\n")
    assert "after" not in "".join(texts[:place])


def test_a_flood_of_displays_keeps_its_start_and_its_end():
    screen = Screen()
    for number in range(50_000):
        screen.flood.add(Item(pb.Output.DISPLAY, str(number)))
    screen.flood.finish()
    shown = [item.text for item in screen.items if item.kind == pb.Output.DISPLAY]
    assert (shown[0], shown[-1]) == ("0", "49999")
    assert screen.text == f"... {50_000 - len(shown):,} displays omitted ...\n"
    assert len(shown) < 1_100


def test_rapid_updates_and_clears_are_merged_and_the_last_one_wins():
    sent = []
    outbox = Outbox(sent.append, head=20_000, tail=5_000)
    for step in range(20_000):
        outbox.show(Item(pb.Output.CLEAR, "{}"))
        outbox.write(STDOUT, f"step {step}\n")
        outbox.show(text_display(pb.Output.UPDATE_DISPLAY, "bar", str(step)))
    outbox.finish()
    assert len(sent) < 1_000
    assert [item.kind for item in sent[-3:]] == [pb.Output.CLEAR, STDOUT, pb.Output.UPDATE_DISPLAY]
    assert sent[-2].text == "step 19999\n"
    assert "19999" in sent[-1].text


def test_labelled_lines_never_mix_and_each_redrawn_line_is_one_display():
    sent = []
    outbox = Outbox(sent.append, head=20_000, tail=5_000)
    labels = Labels(outbox)
    for label, text in [
        ("rank 0", "loss "),
        ("rank 1", "ready\n\r1/3"),
        ("rank 0", "0.5\nno newline"),
        ("rank 1", "\r2/3"),
        ("rank 1", "\r3/3\n"),
    ]:
        labels.write(label, STDOUT, text)
    labels.finish()
    outbox.finish()
    printed = "".join(item.text for item in sent if item.kind == STDOUT)
    assert printed == "[rank 1] ready\n[rank 0] loss 0.5\n[rank 0] no newline\n"
    displays = [item for item in sent if item.kind != STDOUT]
    assert [item.kind for item in displays].count(pb.Output.DISPLAY) == 1
    assert json.loads(displays[-1].text)["data"] == {"text/plain": "[rank 1] 3/3"}
