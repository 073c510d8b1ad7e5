"""The server extension's routes, with no browser."""

import json
import re
import urllib.error
import urllib.parse
import urllib.request

import pytest

from ipyray_lab import handlers
from tests.end_to_end.browser.lab import PASSWORD
from tests.end_to_end.browser.stand_in import StandIn

ROUTES = [
    (method.upper(), re.sub(r"\(.*?\)", "routes", pattern).replace("\\", "").lstrip("/"))
    for pattern, handler, _ in handlers.routes("/", None)
    for method in ("get", "post", "put", "patch", "delete")
    if method in vars(handler)
]


class Visitor:
    def __init__(self, url):
        self._url = url
        cookies = urllib.request.HTTPCookieProcessor()
        self._opener = urllib.request.build_opener(cookies, urllib.request.ProxyHandler({}))
        self._opener.open(f"{url}login", timeout=60).close()
        self.xsrf = next(cookie.value for cookie in cookies.cookiejar if cookie.name == "_xsrf")

    def sign_in(self):
        form = {"password": PASSWORD, "_xsrf": self.xsrf}
        target = urllib.parse.urlsplit(self._url).path + "api/status"
        body = urllib.parse.urlencode(form).encode()
        self._opener.open(f"{self._url}login?next={target}", body, timeout=60).close()
        return self

    def ask(self, method, path, body=b"{}", xsrf=True):
        headers = {"X-XSRFToken": self.xsrf} if xsrf else {}
        data = body if method == "POST" else None
        request = urllib.request.Request(self._url + path, data, headers, method=method)
        try:
            with self._opener.open(request, timeout=60) as answer:
                return answer.status, answer.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()


@pytest.fixture(scope="module")
def gateway(home):
    gateway = StandIn(home, name="routes")
    yield gateway
    gateway.stop()


@pytest.fixture(scope="module")
def user(server, gateway):
    return Visitor(server.url).sign_in()


@pytest.mark.parametrize(("method", "path"), ROUTES)
def test_every_route_refuses_a_visitor_who_is_not_signed_in(server, gateway, method, path):
    assert Visitor(server.url).ask(method, path)[0] == 403


@pytest.mark.parametrize("path", [path for method, path in ROUTES if method == "POST"])
def test_a_change_needs_the_xsrf_token(user, path):
    assert user.ask("POST", path, xsrf=False)[0] == 403


def test_the_list_of_clusters_holds_no_token_or_address(user, gateway):
    status, text = user.ask("GET", "ipyray/clusters")

    assert status == 200
    assert "routes" in [cluster["name"] for cluster in json.loads(text)["clusters"]]
    assert gateway.record.token not in text
    assert gateway.record.address not in text


def test_only_buttons_reach_the_gateway(user, gateway):
    def act(name, **arguments):
        body = json.dumps({"name": name, "arguments": arguments}).encode()
        return json.loads(user.ask("POST", "ipyray/clusters/routes/act", body)[1])

    assert act("node.kill", node="head")["problem"]["kind"] == "refused"
    assert act("job.cancel", job="a") == {"result": None}
    assert gateway.actions == [("job.cancel", {"job": "a"})]


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("POST", "clusters", b"[]"),
        ("POST", "clusters", b"{"),
        ("POST", "clusters", b'{"nodes": "--help"}'),
        ("POST", "clusters", b'{"cpus": 0}'),
        ("POST", "clusters/routes/act", b" " * 20_000 + b"{}"),
        ("GET", "clusters/routes/changes?wait=nan", None),
    ],
    ids=["list", "broken", "flag", "zero", "large", "wait"],
)
def test_a_bad_request_is_refused(user, method, path, body):
    assert user.ask(method, f"ipyray/{path}", body)[0] == 400


def test_an_unknown_cluster_is_said_to_have_gone(user):
    status, text = user.ask("GET", "ipyray/clusters/unknown/changes?table=jobs")
    assert (status, json.loads(text)["problem"]["kind"]) == (200, "gone")
