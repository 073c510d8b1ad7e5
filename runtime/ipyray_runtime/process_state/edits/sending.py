"""Edits as they travel."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

from ipyray_runtime.process_state.edits.tables import ModuleEdit, ModuleTable, Whole, label_of
from ipyray_runtime.shipping.extras import Extra

# Of what a module's own functions have changed in it. More than this is taken for a cache.
MAX_INCIDENTAL_BYTES = 1 << 20

Entries = list[tuple[ModuleTable, Any]]


def edit_of(table: ModuleTable, key: Any) -> ModuleEdit:
    value = table.value(key)
    return ModuleEdit(table.place, key, list(value) if key is Whole.ITEMS else value)


def extras_of(
    entries: Iterable[tuple[ModuleTable, Any]],
    left_behind: Callable[[Entries, str, str], list[str]],
) -> list[Extra]:
    """Each deliberate edit alone. A module's others go together, as one may depend on another."""
    extras = []
    incidental: dict[str, Entries] = {}
    for table, key in entries:
        if key in table.edits and not table.edits[key].deliberate:
            incidental.setdefault(table.place[0], []).append((table, key))
        else:
            label = label_of(table.place, key)
            lost = functools.partial(left_behind, [(table, key)], label)
            extras.append(Extra(label, (True, [edit_of(table, key)]), lost))
    for module, group in incidental.items():
        label = label_of(group[0][0].place, group[0][1]) if len(group) == 1 else f"`{module}`"
        lost = functools.partial(left_behind, group, label)
        edits = [edit_of(*entry) for entry in group]
        extras.append(Extra(label, (False, edits), lost, MAX_INCIDENTAL_BYTES))
    return extras
