"""python -m ipyray_runtime.sweeps.tracking FOLDER TOOL PLACE follow|once"""

import importlib
import logging
import os
import sys
import time
from pathlib import Path

from ipyray_runtime import log
from ipyray_runtime.sweeps import tracking
from ipyray_runtime.sweeps.store.journal import JournalReader
from ipyray_runtime.sweeps.store.runs import SweepRun
from ipyray_runtime.sweeps.tracking.copier import Copier

_POLL_SECONDS = 0.5
_LONGEST_PAUSE = 30.0
# A new gateway takes up a sweep within this time.
_GAP_SECONDS = 20.0
# A tracker that is down is tried for this long after its sweep has come to rest.
_GIVE_UP_SECONDS = 600.0


def main(folder: str, tool: str, place: str, how: str) -> int:
    log.send_to(logging.StreamHandler())
    run, kernel = SweepRun(Path(folder)), os.getppid()
    reader, copier = JournalReader(run, history=True), None
    written_at = live_at = time.monotonic()
    pause, copied = _POLL_SECONDS, None
    while (run.folder / "run.json").exists():
        now = time.monotonic()
        # A copy of another machine's run grows for as long as the kernel lives.
        if run.has_writer() or (run.mirror_mark.exists() and os.getppid() == kernel):
            written_at = now
        run_state = reader.catch_up()
        running = run_state.status.state == "running" and now - written_at < _GAP_SECONDS
        live = running and how == "follow"
        live_at = now if live else live_at
        try:
            if copier is None:
                module = importlib.import_module(f"{tracking.__name__}.{tool}")
                copier = Copier(run, tool, module.TRACKER(run.manifest, place))
            if copied != (reader.sealed, live) and copier.copy(run_state, live=live):
                pause, copied = _POLL_SECONDS, (reader.sealed, live)
                tracking.write_progress(run, tool, through=reader.sealed)
                if not live:
                    return 0
            elif how == "once" and tracking.progress(run, tool)["problem"]:
                return 1  # The process that is copying has failed again since this one began.
        except Exception as error:
            log.logger.exception("%s did not take the trials of %s", tool, run.manifest.id)
            tracking.write_progress(run, tool, problem=f"{type(error).__name__}: {error}"[:1000])
            if how == "once":
                return 1
            pause = min(2 * pause, _LONGEST_PAUSE)
        if how == "follow" and time.monotonic() - live_at > _GIVE_UP_SECONDS and not live:
            break
        time.sleep(pause)
    return 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
