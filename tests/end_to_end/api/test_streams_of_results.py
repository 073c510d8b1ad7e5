"""Maps over several arguments, and results as they come."""

import pytest

pytestmark = pytest.mark.long


def test_starmap_spreads_each_item(check):
    check("""
        power = ipyray.remote(pow)
        assert power.starmap(zip([2, 3], [5, 2])) == [32, 9]
        assert power.starmap_remote([[2, 5], iter([3, 2])], mod=5).result() == [2, 4]
        with raises(TypeError, match="item 1 is a single int"):
            power.starmap([(1, 2), 3])
    """)


def test_as_completed_gives_indexes_and_exceptions(check):
    check("""
        job = ipyray.remote(lambda x: 6 // x).map_remote([3, 0, 2])
        pairs = dict(job.as_completed(timeout="1m", with_index=True, return_exceptions=True))
        assert (pairs[0], type(pairs[1]), pairs[2]) == (2, ZeroDivisionError, 3)
        assert list(ipyray.remote(abs).remote(-1).as_completed()) == [1]
        assert list(ipyray.remote(abs).map_remote([]).as_completed()) == []
    """)


def test_as_completed_ends_when_its_job_is_cancelled(check):
    check("""
        from concurrent.futures import CancelledError
        job = ipyray.remote(lambda x: time.sleep(x) or x).map_remote([0] + [60] * 20)
        values = job.as_completed()
        assert next(values) == 0 and job.cancel()
        with raises(CancelledError, match="after 1 of 21"):
            next(values)
        assert len(list(job.as_completed(return_exceptions=True))) == 21
    """)


def test_as_completed_of_a_groups_ranks_in_the_notebook_and_on_a_worker(check):
    check("""
        class Ranked:
            def rank(self):
                return int(os.environ["RANK"])
        group = ipyray.actor(Ranked, replicas=2)()
        def ranks():
            return sorted(group.rank.remote().as_completed(with_index=True))
        assert ranks() == ipyray.remote(ranks)() == [(0, 0), (1, 1)]
    """)
