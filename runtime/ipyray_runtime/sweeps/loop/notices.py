"""What trials do that the user should hear of under the cell, while there is time to act."""

from cachetools import LRUCache

_FILES_REMEMBERED = 10_000
_MOST_FILES_TOLD = 3


class Notices:
    """Each matter is told once. `unsent` is for the driver to take."""

    def __init__(self) -> None:
        self.unsent: list[str] = []
        self._writers: LRUCache[str, int] = LRUCache(_FILES_REMEMBERED)
        self._told_files: set[str] = set()
        self._told_variables: set[str] = set()

    def wrote(self, number: int, file: str) -> str:
        """Returns the notice, if this write has caused one."""
        first = self._writers.setdefault(file, number)
        if first == number or file in self._told_files or len(self._told_files) >= _MOST_FILES_TOLD:
            return ""
        self._told_files.add(file)
        own = file.rpartition("/")[2]
        self.unsent.append(
            f"Warning: trials {min(first, number)} and {max(first, number)} both wrote {file}. "
            "Trials share the notebook's directory, so they overwrite each other's file. Give each "
            f"its own: os.path.join(tune.get_context().get_trial_dir(), {own!r})"
        )
        return self.unsent[-1]

    def not_kept(self, number: int, name: str, why: str) -> None:
        if name not in self._told_variables:
            self._told_variables.add(name)
            self.unsent.append(f"Warning: trial {number} could not store --keep {name}: {why}")
