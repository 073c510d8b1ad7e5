"""The debugger that `breakpoint()` opens on a worker."""

import pdb
from types import FrameType

from ipyray_runtime.process_state.sources import is_users
from ipyray_runtime.tracebacks.frames import package_of


class CellDebugger(pdb.Pdb):
    def stop_here(self, frame: FrameType) -> bool:
        """Only in the user's code, and in what that calls outside ipyray."""
        caller: FrameType | None = frame
        while caller and not package_of(caller).startswith("ipyray"):
            if is_users(caller.f_globals):
                return super().stop_here(frame)
            caller = caller.f_back
        return False

    def _cmdloop(self) -> None:
        """An interrupt ends the cell, where pdb would prompt again."""
        self.cmdloop()
