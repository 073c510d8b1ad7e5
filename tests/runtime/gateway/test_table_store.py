import asyncio

from hypothesis import given, settings
from hypothesis import strategies as st

from ipyray_runtime.gateway import table_store as tables_module
from ipyray_runtime.gateway.table_store import TableStore

STEPS = st.lists(
    st.tuples(
        st.sampled_from(["put", "drop", "read"]), st.sampled_from("abcde"), st.integers(0, 2)
    ),
    max_size=40,
)


@settings(max_examples=100)
@given(STEPS)
def test_a_reader_that_applies_the_changes_has_the_table(steps):
    async def play():
        tables, truth, seen, cursor = TableStore(), {}, {}, ""
        for verb, key, value in [*steps, ("read", "", 0)]:
            if verb == "put":
                tables.put("t", key, truth.setdefault(key, {}) | {"value": value})
                truth[key] = {"value": value}
            elif verb == "drop":
                tables.drop("t", key)
                truth.pop(key, None)
            else:
                answer = await tables.changes(["t"], cursor, 0)
                changes = answer["tables"].get("t", {"put": {}, "drop": []})
                kept = {} if answer["reset"] else seen
                seen = {k: row for k, row in kept.items() if k not in changes["drop"]} | changes[
                    "put"
                ]
                cursor = answer["cursor"]
                assert seen == truth

    remembered, tables_module.DROPS_REMEMBERED = tables_module.DROPS_REMEMBERED, 2
    try:
        asyncio.run(play())
    finally:
        tables_module.DROPS_REMEMBERED = remembered


def test_only_what_changed_is_sent():
    async def play():
        tables = TableStore()
        tables.replace("t", {"a": {"n": 1}, "b": {"n": 1}})
        cursor = (await tables.changes(["t"], "", 0))["cursor"]
        waiting = asyncio.create_task(tables.changes(["t"], cursor, 20))
        await asyncio.sleep(0)
        tables.replace("t", {"a": {"n": 1}, "b": {"n": 2}})
        return (await waiting)["tables"]

    assert asyncio.run(play()) == {"t": {"put": {"b": {"n": 2}}, "drop": []}}
