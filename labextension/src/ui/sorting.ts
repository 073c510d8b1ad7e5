import { useMemo, useState } from "preact/hooks";

export type SortKey = number | string | null | undefined;

export interface Sort {
  column: string;
  descending: boolean;
}

// So that worker-2 comes before worker-10.
export const byName = new Intl.Collator("en", { numeric: true }).compare;

/** A stable sort with numbers before text, and missing values last in both directions. */
export function sortBy<Row>(
  rows: readonly Row[],
  key: (row: Row) => SortKey,
  descending = false,
): Row[] {
  const numbers: [number, Row][] = [];
  const texts = new Map<string, Row[]>();
  const missing: Row[] = [];
  for (const row of rows) {
    const value = key(row);
    if (typeof value === "number") numbers.push([value, row]);
    else if (typeof value !== "string") missing.push(row);
    else if (!texts.get(value)?.push(row)) texts.set(value, [row]);
  }
  const sign = descending ? -1 : 1;
  numbers.sort((a, b) => sign * (a[0] - b[0]));
  const names = [...texts.keys()].sort((a, b) => sign * byName(a, b));
  return numbers
    .map(([, row]) => row)
    .concat(
      names.flatMap((name) => texts.get(name) ?? []),
      missing,
    );
}

/** The rows in the order that the user chose, with the props that let a `Grid` choose it. */
export function useSorted<Row>(
  rows: readonly Row[],
  columns: readonly { id: string; key?(row: Row): SortKey }[],
): { rows: readonly Row[]; sort: Sort | null; onSort(sort: Sort | null): void } {
  const [sort, onSort] = useState<Sort | null>(null);
  const key = columns.find(({ id }) => id === sort?.column)?.key;
  // The key follows from the sort.
  const sorted = useMemo(() => (key ? sortBy(rows, key, sort?.descending) : rows), [rows, sort]);
  return { rows: sorted, sort, onSort };
}
