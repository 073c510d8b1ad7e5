from ipyray_runtime.gateway.work import event_log
from ipyray_runtime.protocol import gateway_pb2 as pb


def read_all(log, position=0):
    events = []
    while position < log.end:
        data, position = log.read(position)
        batch = pb.Batch.FromString(data)
        assert batch.position == position
        events += batch.events
    return events


def line(number):
    return pb.Event(output=pb.Output(text=f"{number:99}\n"))


def test_a_reader_goes_on_from_any_position(monkeypatch):
    monkeypatch.setattr(event_log, "BATCH_BYTES", 250)
    log = event_log.EventLog()
    for number in range(20):
        log.append(line(number))
    for position in range(21):
        assert read_all(log, position) == [line(number) for number in range(position, 20)]


def test_too_much_output_keeps_its_start_its_end_and_every_ending(monkeypatch):
    monkeypatch.setattr(event_log, "OUTPUT_BYTES_KEPT", 4000)
    log = event_log.EventLog()
    for number in range(1000):
        log.append(line(number))
        log.append(pb.Event(part=number, ending=pb.Ending()))
    events = read_all(log)
    printed = [int(event.output.text) for event in events if event.HasField("output")]
    assert (printed[0], printed[-1]) == (0, 999)
    assert len(printed) <= 40
    assert sum(event.HasField("notice") for event in events) == 1
    assert [event.part for event in events if event.HasField("ending")] == list(range(1000))
