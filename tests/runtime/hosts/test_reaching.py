import pytest

from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.hosts import reaching
from ipyray_runtime.registry import check_name
from ipyray_runtime.registry.launch import name_for

HOSTS = {"a": {"addresses": ["docker", "lan", "vpn"]}, "b": {"addresses": ["vpn"]}}


def test_an_address_must_work_from_every_other_host():
    seen = {
        "a": {"b": {"vpn": ""}},
        "b": {"a": {"docker": "another machine", "lan": "", "vpn": ""}},
        "c": {"a": {"docker": "refused", "lan": "no answer", "vpn": ""}, "b": {"vpn": ""}},
    }
    assert reaching.choose(HOSTS, seen) == {"a": "vpn", "b": "vpn"}
    seen["c"]["b"]["vpn"] = "no answer"
    with pytest.raises(IpyrayError, match=r"^c cannot reach b \(vpn: no answer\)"):
        reaching.choose(HOSTS, seen)


@pytest.mark.parametrize(
    ("host", "name"),
    [
        ("gpu-box", "gpu-box"),
        ("me@lab.example:2222", "lab.example-2222"),
        ("ssh://me@10.0.0.5", "10.0.0.5"),
        ("-a b'", "a-b"),
        ("::", "host"),
    ],
)
def test_a_clusters_name_comes_from_its_host(host, name):
    assert check_name(name_for(host)) == name
