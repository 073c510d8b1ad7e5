import logging
from unittest import mock

from ipyray_lab.extension import Extension
from ipyray_runtime import log


def test_the_log_goes_to_jupyters_at_its_own_levels(monkeypatch, caplog):
    monkeypatch.setattr(log.logger, "parent", None)
    extension = mock.Mock(log=logging.getLogger("ServerApp.ipyray_lab"))
    extension.serverapp.web_app.settings = {}
    with mock.patch.dict("os.environ"), caplog.at_level(logging.DEBUG, "ServerApp"):
        Extension.initialize_settings(extension)
        with log.suppress(KeyError):
            raise KeyError("a")

    assert caplog.record_tuples == [("ipyray", logging.DEBUG, "ignored KeyError: 'a'")]
