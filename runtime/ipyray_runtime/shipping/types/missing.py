"""What a worker has in place of something that could not be sent."""

from typing import NoReturn

from ipyray_runtime.errors import NotSerializable


class Missing:
    """Any use of it raises, with the reason."""

    def __init__(self, message: str) -> None:
        self._ipyray_message = message

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith(("__", "_ipyray")):
            raise AttributeError(name)
        self._refuse()

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise NotSerializable(self._ipyray_message)

    __call__ = __enter__ = __exit__ = __iter__ = __getitem__ = __len__ = _refuse
    __str__ = __format__ = __add__ = __radd__ = _refuse

    def __repr__(self) -> str:
        return f"<missing: {self._ipyray_message}>"
