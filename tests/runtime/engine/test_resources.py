import pytest

from ipyray_runtime.engine.resources import check_fits, copies_that_fit
from ipyray_runtime.errors import Unschedulable

NODES = [{"CPU": 3, "ssd": 1}, {"CPU": 3, "GPU": 1}]


@pytest.mark.parametrize(
    ("demands", "said"),
    [
        ([{"CPU": 4}], "it needs 4 CPUs, and the largest node has 3"),
        ([{"GPU": 1, "ssd": 1}], "no node has them all"),
        ([{"CPU": 1}] * 7, "it needs 7 CPUs at once, for 7 processes, and the cluster has 6 CPUs"),
        ([{"CPU": 2}] * 3, "do not pack"),
    ],
)
def test_what_cannot_fit_is_refused_with_the_reason(demands, said):
    with pytest.raises(Unschedulable, match=said):
        check_fits(demands, NODES)


def test_fractions_add_up_exactly():
    check_fits([{"GPU": 0.1}] * 10, NODES)
    assert copies_that_fit({"CPU": 0.1}, NODES) == 60
    assert copies_that_fit({"CPU": 1, "GPU": 0.5}, NODES) == 2
