import pytest

from ipyray.widgets import figures


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        (0, "0"),
        (0.95901234, "0.9590"),
        (-12.3456, "-12.35"),
        (999.96, "1000"),
        (1234567.8, "1,234,568"),
        (0.00012345, "1.23e-4"),
        (1e-10, "1.00e-10"),
        (3.2e300, "3.20e300"),
        ("nan", "NaN"),
        (None, "-"),
    ],
)
def test_a_metric_has_four_digits(value, shown):
    assert figures.metric(value) == shown


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        (0.1, "0.1"),
        (1e-5, "1e-5"),
        (2.5e-7, "2.5e-7"),
        (100, "100"),
        (True, "True"),
        ("0.10", "0.10"),
    ],
)
def test_a_setting_has_no_trailing_zeros(value, shown):
    assert figures.setting(value) == shown


def test_sizes_and_durations_change_unit_before_they_round_up_to_it():
    assert [figures.size(n) for n in (0, 999, 999_700, 80_000_000, 1_250_000_001)] == [
        "0 B",
        "999 B",
        "1 MB",
        "80 MB",
        "1.3 GB",
    ]
    assert [figures.duration(s) for s in (0.04, 9.97, 89.6, 5400, 200_000)] == [
        "0 s",
        "10 s",
        "1 min",
        "1.5 h",
        "2 days",
    ]
