"""How the views bear a large cluster: `python -m benchmarks.views`.

A real JupyterLab, kernel and Chromium show made-up rows, served by the gateway's own tables.
The peer is what a notebook would otherwise do: redisplay a DataFrame of the trials.
"""

import contextlib
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from playwright.sync_api import sync_playwright

from tests.end_to_end.browser import made_up
from tests.end_to_end.browser.lab import Lab, Server, chromium_path
from tests.end_to_end.browser.stand_in import StandIn

TRIALS, REPORTS, NODES, SAMPLES, ACTORS = 10_000, 30, 200, 120, 5_000
RUNNING = 16
ROUNDS = 40
ROUND_SECONDS = 0.25
LONGEST_BLOCK_MS = 100
FIRST_DRAWING_BYTES = 4_000_000

PEER = f"""
import pandas as pd
from IPython.display import HTML, display
from ipyray.widgets.sources import read_sweep
trials = read_sweep(client, "sweep").trials
frame = pd.DataFrame([{{"state": t["state"], **t["config"], **t["metrics"]}} for t in trials])
peer = display(HTML(""), display_id=True)
assert len(frame) == {TRIALS}
"""


@dataclass
class Cost:
    seconds: float = 0
    longest_ms: float = 0
    longest_cpu_ms: float = 0
    cpu_ms: float = 0
    bytes: int = 0


class Meter:
    """Reads the page's main thread from Chromium's trace, and its traffic from DevTools."""

    def __init__(self, browser: Any, lab: Lab) -> None:
        self._browser, self._page = browser, lab.page
        self._bytes = 0
        self._ours: set[str] = set()
        network = lab.context.new_cdp_session(lab.page)
        network.on("Network.requestWillBeSent", self._note_request)
        network.on("Network.loadingFinished", self._note_answer)
        network.on("Network.webSocketFrameReceived", self._note_frame)
        network.send("Network.enable")

    @contextlib.contextmanager
    def measure(self) -> Iterator[Cost]:
        cost = Cost()
        self._browser.start_tracing(categories=["disabled-by-default-devtools.timeline"])
        began, self._bytes = time.monotonic(), 0
        yield cost
        self._page.wait_for_timeout(1000)
        cost.seconds, cost.bytes = time.monotonic() - began, self._bytes
        events = json.loads(self._browser.stop_tracing())["traceEvents"]
        main = {
            (event["pid"], event["tid"])
            for event in events
            if event["name"] == "thread_name" and event["args"]["name"] == "CrRendererMain"
        }
        tasks = [e for e in events if e["name"] == "RunTask" and (e["pid"], e["tid"]) in main]
        cost.longest_ms = max(task.get("dur", 0) for task in tasks) / 1000
        cost.longest_cpu_ms = max(task.get("tdur", 0) for task in tasks) / 1000
        cost.cpu_ms = sum(task.get("tdur", 0) for task in tasks) / 1000

    def _note_request(self, event: dict[str, Any]) -> None:
        if "/ipyray/clusters" in event["request"]["url"]:
            self._ours.add(event["requestId"])

    def _note_answer(self, event: dict[str, Any]) -> None:
        if event["requestId"] in self._ours:
            self._bytes += int(event["encodedDataLength"])

    def _note_frame(self, event: dict[str, Any]) -> None:
        frame = event["response"]
        binary = frame["opcode"] == 2  # which DevTools reports in base64
        self._bytes += len(frame["payloadData"]) * (3 if binary else 4) // 4


class Load:
    """Fills the tables, and then changes them as a busy cluster would."""

    def __init__(self, gateway: StandIn) -> None:
        self._gateway = gateway
        self._round = 0
        self._began = time.time()
        self.changed_bytes = 0
        done = [made_up.trial(number, "done", REPORTS) for number in range(TRIALS - RUNNING)]
        self._running = range(len(done), TRIALS)
        gateway.put_sweep([*done, *(made_up.trial(n, "running", 1) for n in self._running)])
        gateway.put("nodes", [made_up.node(index) for index in range(NODES)])
        gateway.put("actors", [made_up.actor(index, NODES) for index in range(ACTORS)])
        gateway.put("incidents", [made_up.incident(index) for index in range(200)])
        gateway.put("objects", [made_up.value(index) for index in range(200)])
        for tick in range(-SAMPLES, 0):
            gateway.put("samples", self._samples(tick))

    def step(self) -> None:
        """Every running trial reports, 20 actors restart, and now and then every node reports."""
        self._round += 1
        reports = 1 + self._round % REPORTS
        self._put("trials/sweep", [made_up.trial(n, "running", reports) for n in self._running])
        restarted = range(self._round * 20 % ACTORS, self._round * 20 % ACTORS + 20)
        self._put("actors", [made_up.actor(i, NODES, restarts=self._round) for i in restarted])
        if self._round % 8 == 0:
            tick = self._round // 8
            self._put("nodes", [made_up.node(index) for index in range(NODES)])
            self._put("samples", self._samples(tick), list(self._samples(tick - SAMPLES)))

    def _samples(self, tick: int) -> dict[str, Any]:
        when = self._began + 5 * tick
        return {f"node-{index}/{tick}": made_up.sample(index, when) for index in range(NODES)}

    def _put(self, table: str, rows: Any, drop: list[str] | None = None) -> None:
        self.changed_bytes += len(json.dumps([rows, drop], separators=(",", ":")))
        self._gateway.put(table, rows, drop or ())


def run(lab: Lab, meter: Meter, gateway: StandIn) -> bool:
    load = Load(gateway)
    page = lab.page

    def report(name: str, work: Callable[[], object]) -> Cost:
        load.changed_bytes = 0
        with meter.measure() as cost:
            work()
        changed = f"{load.changed_bytes / 1000:,.0f}" if load.changed_bytes else "-"
        print(
            f"| {name} | {cost.longest_ms:,.0f} | {cost.longest_cpu_ms:,.0f} "
            f"| {cost.cpu_ms / cost.seconds / 10:.1f}% | {cost.bytes / 1000:,.0f} | {changed} |",
            flush=True,
        )
        return cost

    def updates() -> None:
        for _ in range(ROUNDS):
            load.step()
            page.wait_for_timeout(ROUND_SECONDS * 1000)

    def show() -> None:
        cells.append(lab.run('sweep_view(LiveSweep(client, "sweep"))'))
        cells.append(lab.run('cluster_view(client, ["nodes", "actors", "memory"])'))
        cells[0].node.evaluate("node => node.scrollIntoView()")
        page.wait_for_function(
            "document.querySelectorAll('.ir-plot[aria-busy=false]').length === 3"
            "&& document.querySelector('[aria-label=\"Live actors\"]')"
        )

    def sort_and_filter() -> None:
        # By position and key: finding an element by its role is a long task of Playwright's own.
        for control in ("lr", "activation", "activation", "activation", "filter"):
            page.mouse.click(*places[control])
            page.wait_for_timeout(500)
        page.keyboard.type("relu lr<0.01", delay=150)
        for key in ("Control+A", "Backspace", "Tab", "ArrowDown", "ArrowDown", "Escape"):
            page.keyboard.press(key)
            page.wait_for_timeout(300)

    cells: list[Any] = []
    lab.new_notebook("views.ipynb")
    lab.run(gateway.connect)
    print(f"{TRIALS:,} trials, {NODES} nodes, {ACTORS:,} actors\n")
    print("| | Longest task, ms | Its CPU, ms | Page busy | Received, kB | Changed, kB |")
    print("|---|---|---|---|---|---|")
    report("No view yet, under updates", updates)
    first = report("First drawing, with loading Bokeh", show)
    shown = report("Both widgets in sight, under updates", updates)
    # Making a cell the active one is a long task of JupyterLab's own.
    cells[0].widget.locator(".ir-title").click()
    controls = {name: f"[title={name}] button" for name in ("lr", "activation")}
    places = {
        name: _centre(cells[0].widget.locator(selector).first)
        for name, selector in {**controls, "filter": ".ir-filter"}.items()
    }
    used = report("Sorting, filtering and selecting", sort_and_filter)
    report("In sight, nothing changing", lambda: page.wait_for_timeout(9000))
    latency = statistics.median(_delay(lab, gateway, cells[0], 2 + n) for n in range(15))
    lab.command("launcher:create")
    page.wait_for_timeout(5000)
    report("Hidden, under updates", updates)
    lab.new_notebook("peer.ipynb")
    lab.run(gateway.connect + PEER)
    peer = report("Peer: one redisplay", lambda: lab.run("peer.update(HTML(frame.to_html()))"))
    print(f"\nFrom a changed row to the page: median {latency * 1000:.0f} ms")
    print(f"The peer's longest task is {peer.longest_ms / shown.longest_ms:.0f} times an update's")
    print(f"and it sends {peer.bytes / (shown.bytes / ROUNDS):.0f} times as much for each update")
    longest = max(shown.longest_ms, used.longest_ms)
    return longest <= LONGEST_BLOCK_MS and first.bytes < FIRST_DRAWING_BYTES


def _centre(element: Any) -> tuple[float, float]:
    box = element.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def _delay(lab: Lab, gateway: StandIn, cell: Any, score: int) -> float:
    lab.page.wait_for_timeout(score * 37 % 300)
    began = time.monotonic()
    gateway.put("trials/sweep", [made_up.trial(0, score=score)])
    lab.page.wait_for_function(
        "([widget, score]) => widget.querySelector('[data-key=t0] b')?.textContent == score",
        arg=[cell.widget.element_handle(), score],
    )
    return time.monotonic() - began


def main() -> int:
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        playwright = stack.enter_context(sync_playwright())
        if not (chromium := chromium_path(playwright)):
            sys.exit("This benchmark needs Chromium: playwright install chromium")
        server = Server(folder / "server", folder / "home")
        stack.callback(server.stop)
        gateway = StandIn(folder / "home", nodes=NODES)
        stack.callback(gateway.stop)
        browser = playwright.chromium.launch(executable_path=chromium)
        stack.callback(browser.close)
        lab = Lab(browser, server, height=2000)
        within = run(lab, Meter(browser, lab), gateway)
    if not within:
        print(f"An update took over {LONGEST_BLOCK_MS} ms, or the first drawing over 4 MB")
    return 0 if within else 1


if __name__ == "__main__":
    sys.exit(main())
