from ipyray_runtime.protocol.clock import AwakeClock


def test_short_steps_count_whole_and_a_pause_counts_as_a_second():
    clock = AwakeClock(iter([100, 100.5, 101, 161, 161.25]).__next__)
    assert [clock() for _ in range(4)] == [100.5, 101, 102, 102.25]
