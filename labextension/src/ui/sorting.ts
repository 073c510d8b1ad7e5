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
  const sign = descending ? -1 : 1;
  const keyed = rows.map((row) => ({ row, value: key(row) }));
  const { number = [], string = [] } = Object.groupBy(keyed, ({ value }) => typeof value);
  number.sort((a, b) => sign * (Number(a.value) - Number(b.value)));
  // The collator is slow, so it sees each distinct text once.
  const texts = [...Map.groupBy(string, ({ value }) => String(value))]
    .sort(([a], [b]) => sign * byName(a, b))
    .flatMap(([, same]) => same);
  const missing = keyed.filter(({ value }) => value === null || value === undefined);
  return [...number, ...texts, ...missing].map(({ row }) => row);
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
