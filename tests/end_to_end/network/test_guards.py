"""What is refused, and where the token never goes."""

import json
import platform
import sys
from importlib import metadata
from pathlib import Path

import pytest

from ipyray_runtime import registry
from ipyray_runtime.protocol import MAX_MESSAGE_BYTES, PROTOCOL_VERSION


@pytest.fixture(scope="module")
def answers(get_site):
    site = get_site()
    laptop = site.on_laptop

    def gateway():
        return registry.read(site.head.folder / "ipyray/clusters/served-8790").gateway

    before, name = gateway(), laptop.value("ipyray.cluster().name")
    said = site.laptop.run(sys.executable, Path(__file__).with_name("misuse.py"), name)
    assert laptop.run("%remote 1 + 1").result == "2"
    assert gateway() == before
    return json.loads(said)


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        ("no token", "no token was given"),
        ("wrong token", "the token is wrong"),
        ("wrong certificate", "another certificate than the one that was pinned"),
        ("malformed", "the message is malformed"),
    ],
)
def test_every_method_refuses(answers, mistake, words):
    assert {"Gateway/Join", "Gateway/Submit", "Sweeps/Read"} < answers[mistake].keys()
    assert {name: said for name, said in answers[mistake].items() if words not in said} == {}


def test_an_oversized_message_is_refused_with_the_limit(answers):
    (said,) = answers["oversized"].values()
    assert "larger than max" in said and str(MAX_MESSAGE_BYTES) in said


def test_another_protocol_or_python_is_refused_with_both_versions(answers):
    assert (
        f"protocol 99, and the cluster's speaks {PROTOCOL_VERSION}"
        in answers["protocol"]["Gateway/Join"]
    )
    both = f"Python 3.8.10, and the cluster Python {platform.python_version()}"
    assert both in answers["python"]["Gateway/Join"]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("ray://{head}:10001", "run `ipyray serve` on its head node"),
        ("auto", "no Ray node that `ray start` made runs on this machine"),
        ("{head}:6380", "nothing listens at {head}:6380"),
        ("{head}:6379", "this machine has no token for the Ray cluster"),
        ("ipyray://{head}:8791 --no-tls", "nothing listens at {head}:8791"),
        ("ipyray://{head}:8790", "is not trusted"),
        ("ipyray://{head}:8790 --fingerprint " + "ab" * 32, "is the wrong one, so no token was"),
        ("ipyray://{head}:6379 --fingerprint " + "ab" * 32, "does not speak TLS"),
        ("ipyray://{head}:8790 --no-tls --token-file wrong", "one that wants TLS"),
        ("{served} --token-file wrong", "the token is wrong"),
        ("{served} --name fresh", "needs a token, and there is nobody to ask"),
    ],
)
def test_a_failed_attach_names_its_cause_and_changes_nothing(site, laptop, line, words):
    (laptop.folder / "wrong").write_text("not-the-token-of-this-gateway")
    fill = {"head": site.head.ip, "served": site.line.removeprefix("%cluster attach ")}
    cell = laptop.attempt(f"%cluster attach {line.format(**fill)}")
    assert words.format(**fill) in cell.message
    assert laptop.run("%remote 1 + 1").result == "2"


@pytest.mark.long
def test_a_wrong_ray_token_and_a_machine_that_is_no_node(site):
    attach = ("attach", site.address)
    wrong, right = ({"RAY_AUTH_TOKEN": token} for token in ("0" * 64, site.ray_token))
    assert "refused this machine's Ray token" in site.laptop.ipyray(*attach, env=wrong, check=False)
    assert "is no node of the Ray cluster" in site.laptop.ipyray(*attach, env=right, check=False)


@pytest.mark.long
def test_another_ray_is_refused_with_both_versions(site):
    older = site.head.folder / "older"
    older.mkdir()
    (older / "sitecustomize.py").write_text(
        "import sys\nif '-P' in sys.orig_argv:\n    import ray\n    ray.__version__ = '2.9.0'"
    )
    said = site.head.ipyray("attach", "auto", env={"PYTHONPATH": str(older)}, check=False)
    assert f"runs Ray {metadata.version('ray')}, and this Python has Ray 2.9.0" in said


def test_the_token_is_asked_for_in_a_password_field(site, laptop):
    laptop.run("%cluster stop")
    request = laptop.client.execute(site.line, allow_stdin=True)
    question = laptop.client.get_stdin_msg(timeout=60)
    assert question["parent_header"]["msg_id"] == request and question["content"]["password"]
    laptop.client.input(f" {site.token} ")
    assert laptop.run("%remote 1 + 1").result == "2"


def test_the_token_is_in_no_log_argument_or_output(site, laptop):
    token = site.token.encode()
    files = [
        file
        for host in (site.laptop, site.head)
        for file in host.folder.rglob("*")
        if file.is_file() and token in file.read_bytes()
    ]
    assert {file.name for file in files} == {"token", "cluster.json"}
    assert {file.stat().st_mode & 0o77 for file in files if file != site.token_file} == {0}
    for host in site.network.hosts.values():
        assert site.token not in str([process.info["cmdline"] for process in host.processes()])
    assert site.token not in str(laptop.greeting.outputs)
