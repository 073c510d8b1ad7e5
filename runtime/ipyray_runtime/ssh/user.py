"""Whoever waits while ipyray works on another machine."""


class User:
    """This one is absent: told nothing, and never asked."""

    is_present = False

    def ask(self, question: str, *, secret: bool) -> str | None:
        """None if no answer can be had. It is called on the thread that asked for the login."""
        return None

    def status(self, text: str) -> None:
        """What is going on now. Any thread may call this."""

    def note(self, text: str) -> None:
        """A line that stays. Any thread may call this."""


NOBODY = User()
