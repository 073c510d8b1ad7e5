"""The panel's form, with a Jupyter server whose `ssh` is the test laptop's."""

import contextlib
import os

import pytest

from tests.end_to_end.browser.lab import Lab, Server, expect
from tests.end_to_end.ssh.machines import Machines, why_not
from tests.harness import wait_for

FIRST_START_MS = 400_000


@pytest.mark.long
def test_the_form_starts_on_a_host_and_the_panel_outlasts_its_tunnel(
    browser, tmp_path, monkeypatch
):
    if reason := why_not():
        pytest.skip(reason)
    with contextlib.ExitStack() as stack:
        machines = stack.enter_context(contextlib.closing(Machines(["box"])))
        box, ssh = machines["box"], tmp_path / "ssh"
        ssh.write_text(f'#!/bin/sh\nexec {" ".join(machines.laptop.enter)} /usr/bin/ssh "$@"\n')
        ssh.chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
        server = Server(tmp_path / "jupyter", tmp_path / "home")
        stack.callback(server.stop)
        lab = stack.enter_context(contextlib.closing(Lab(browser, server)))
        lab.new_notebook("work.ipynb")
        lab.show_panel()
        form = lab.section("Clusters")
        form.get_by_label("Hosts, through ssh").fill("nowhere")
        form.get_by_role("button", name="Start cluster").click()
        expect(form.get_by_role("alert")).to_contain_text("is unknown")

        form.get_by_label("Hosts, through ssh").fill(" ada@box ")
        form.get_by_role("button", name="Start cluster").click()
        expect(lab.panel.locator("h2")).to_have_text("box", timeout=FIRST_START_MS)
        cell = lab.run("%load_ext ipyray\n%remote print('on', __import__('os').uname()[1])")
        assert "on box" in cell.printed

        lab.command("kernelmenu:shutdown")
        machines.laptop.kill_ssh()
        wait_for(lambda: box.logged("Accepted publickey") == 2)
        expect(form).to_contain_text("running")
        lab.panel.get_by_role("button", name="Stop cluster box").click()
        lab.page.locator(".jp-Dialog").get_by_role("button", name="Stop").click()
        wait_for(lambda: not box.left_running())
