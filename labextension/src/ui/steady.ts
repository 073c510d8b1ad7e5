import { useEffect, useMemo, useRef, useState } from "preact/hooks";

interface Places<Row> {
  rows: readonly Row[];
  /** The keys of rows that have gone. Draw each as a gap, so that those below it stay put. */
  gone: ReadonlySet<string>;
}

const NONE: ReadonlySet<string> = new Set();

/** The rows of `now` in the places that they had `before`, with the new ones last. */
export function keepPlaces<Row>(
  before: readonly Row[],
  now: readonly Row[],
  rowKey: (row: Row) => string,
): Places<Row> {
  const unplaced = new Map(now.map((row) => [rowKey(row), row]));
  const gone = new Set<string>();
  const placed = before.map((old) => {
    const key = rowKey(old);
    const row = unplaced.get(key) ?? old;
    if (!unplaced.delete(key)) gone.add(key);
    return row;
  });
  return { rows: [...placed, ...unplaced.values()], gone };
}

/**
 * Holds rows in their places while the pointer is on them; what they say stays current.
 * Spread `pointer` on the element that holds the rows, and not their headings, which sort.
 */
export function useSteady<Row>(rows: readonly Row[], rowKey: (row: Row) => string) {
  const [held, setHeld] = useState(false);
  const shown = useRef(rows);
  const places = useMemo<Places<Row>>(
    () => (held ? keepPlaces(shown.current, rows, rowKey) : { rows, gone: NONE }),
    [rows, held],
  );
  shown.current = places.rows;

  // Someone who types is not aiming, and may be filtering these rows.
  useEffect(() => {
    if (!held) return;
    const listening = new AbortController();
    const options = { capture: true, signal: listening.signal };
    for (const type of ["keydown", "input"]) addEventListener(type, () => setHeld(false), options);
    return () => listening.abort();
  }, [held]);

  const hold = () => setHeld(true);
  const release = () => setHeld(false);
  return {
    ...places,
    pointer: { onPointerMove: hold, onPointerDown: hold, onPointerLeave: release },
  };
}
