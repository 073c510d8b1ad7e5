from types import SimpleNamespace as Has

import pytest

from ipyray_runtime.gateway.lifetime import _idle_limit

MINUTE, HOUR = 60, 3600


@pytest.mark.parametrize(
    ("actor", "kept", "unread", "chosen", "limit"),
    [
        ("dead", {}, False, None, 10 * MINUTE),
        ("alive", {}, False, None, 24 * HOUR),
        ("dead", {"key": "value"}, False, None, 24 * HOUR),
        ("dead", {}, True, None, 24 * HOUR),
        ("alive", {}, True, 5, 5),
    ],
)
def test_a_cluster_that_holds_something_idles_longer(actor, kept, unread, chosen, limit):
    gateway = Has(
        cluster=Has(options=Has(idle_timeout=chosen)),
        actors=Has(by_name={"name": Has(state=actor)}),
        values=Has(by_key=kept),
        jobs=Has(held={"id": Has(unread=unread)}),
    )
    assert _idle_limit(gateway) == limit
