"""DuckDB's default connection, whose tables are in one process's memory."""

import duckdb

from ipyray_runtime.log import ignored
from ipyray_runtime.process_state.library import Library

_MADE = """
select table_name from duckdb_tables() union all
select view_name from duckdb_views() where not internal union all
select database_name from duckdb_databases() where not internal and database_name != 'memory'
"""


def _drop_tables(returned: bool) -> str | None:
    try:
        names = [name for (name,) in duckdb.execute(_MADE).fetchall()]
    except duckdb.Error:  # as after a result that was not read to its end
        ignored()
        duckdb.default_connection().close()
        return None
    if not names:
        return None
    duckdb.default_connection().close()  # the next query opens another
    listed = ", ".join(f"`{name}`" for name in sorted(names)[:5])
    note = (
        f"What the cell made in DuckDB's default connection ({listed}) was left behind. Keep it in "
        "a database file or a frame, or in an %%actor."
    )
    return note if returned else None


LIBRARY = Library(after_run=_drop_tables)
