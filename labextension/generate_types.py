"""Writes the TypeScript types of rows and buttons. `npm run lint` runs it before tsc."""

import enum
import json
import typing
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, get_args, get_origin, get_type_hints, is_typeddict

from ipyray.widgets import bundles, wire
from ipyray_runtime.protocol import actions, rows

OUTPUT = Path(__file__).parents[1] / "build" / "protocol.d.ts"
_SCALARS = {str: "string", int: "number", float: "number", bool: "boolean", NoneType: "null"}


def typescript(hint: Any) -> str:
    origin, arguments = get_origin(hint), get_args(hint)
    if is_typeddict(hint):
        return _object(get_type_hints(hint), hint.__optional_keys__)
    if origin is Literal or isinstance(hint, enum.EnumType):
        return " | ".join(map(json.dumps, arguments or hint))
    parts = [typescript(argument) for argument in arguments]
    if origin in (typing.Union, UnionType):
        return " | ".join(parts)
    if origin is list:
        return f"Array<{parts[0]}>"
    if origin is tuple:
        return f"[{', '.join(parts)}]"
    if origin is dict:
        record = f"Record<{', '.join(parts)}>"
        return record if arguments[0] is str else f"Partial<{record}>"
    return "unknown" if hint is Any else _SCALARS[hint]


def _object(fields: dict[str, Any], optional: frozenset[str] = frozenset()) -> str:
    members = (f"{n}{'?' if n in optional else ''}: {typescript(h)}" for n, h in fields.items())
    return f"{{ {'; '.join(members)} }}"


def declarations() -> typing.Iterator[str]:
    for name, hint in (vars(rows) | vars(actions) | vars(wire) | vars(bundles)).items():
        if is_typeddict(hint) or get_origin(hint) in (Literal, list, typing.Union, UnionType):
            yield f"export type {name} = {typescript(hint)};"
    yield "export interface Buttons {"
    for name, action in actions.BY_NAME.items():
        if action.button:
            result = typescript(get_type_hints(action.declaration)["return"])
            values = _object(wire.arguments_of(action))
            yield f'  "{name}": {{ values: {values}; result: {result} }};'
    yield "}"


if __name__ == "__main__":
    OUTPUT.parent.mkdir(exist_ok=True)
    OUTPUT.write_text("\n".join(declarations()) + "\n")
