import type { ComponentChildren } from "preact";
import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { Icon } from "./Icon";
import type { Sort, SortKey } from "./sorting";
import { useSteady } from "./steady";

const HEADER_PIXELS = 26;
const SPARE_ROWS = 3;

type Width = [leastPixels: number, shareOfTheRest: number];

export interface Column<Row> {
  id: string;
  title: string;
  width: Width;
  cell(row: Row): ComponentChildren;
  key?(row: Row): SortKey;
  numeric?: boolean;
  /** How many columns a row's cell covers: 0 where an earlier one covers it. */
  span?(row: Row): number;
  /** Holds buttons. In a trial table, which may scroll sideways, they stay in sight. */
  pinned?: boolean;
}

function cellClass({ numeric, pinned }: { numeric?: boolean; pinned?: boolean }): string {
  return pinned ? "ir-pinned" : numeric ? "ir-number" : "";
}

interface Props<Row> {
  label: string;
  columns: readonly Column<Row>[];
  rows: readonly Row[];
  rowKey(row: Row): string;
  rowHeight?: number;
  maxRows: number;
  headless?: boolean;
  sort?: Sort | null;
  onSort?(sort: Sort | null): void;
  selected?: string | null;
  onSelect?(key: string | null): void;
}

/** A table that draws only the rows in sight, so that its cost does not grow with its length. */
export function Grid<Row>(props: Props<Row>) {
  const { columns, rowKey, rowHeight = 26, maxRows, headless, selected, onSelect } = props;
  const { rows, gone, pointer } = useSteady(props.rows, rowKey);
  const scroller = useRef<HTMLDivElement>(null);
  const [top, setTop] = useState(0);
  // Preact's useId would repeat, because each widget has its own copy of Preact.
  const id = useMemo(() => `ir-${Math.random().toString(36).slice(2)}`, []);
  const first = Math.max(0, Math.min(top, rows.length - maxRows) - SPARE_ROWS);
  const drawn = rows.slice(first, first + maxRows + 2 * SPARE_ROWS);
  const slots = useSlots(drawn.map(rowKey));
  const selectedIndex = () => rows.findIndex((row) => rowKey(row) === selected);

  // New rows must not move the scroll.
  useLayoutEffect(() => {
    const element = scroller.current;
    const index = selected ? selectedIndex() : -1;
    if (!element || index < 0) return;
    const lowest = (index + 1 - maxRows) * rowHeight;
    element.scrollTop = Math.min(Math.max(element.scrollTop, lowest), index * rowHeight);
  }, [selected]);

  function move(event: KeyboardEvent) {
    if (!onSelect || event.target !== event.currentTarget) return;
    const at = selectedIndex();
    const targets: Record<string, number> = {
      ArrowDown: at + 1,
      ArrowUp: at - 1,
      PageDown: at + maxRows,
      PageUp: at - maxRows,
      Home: 0,
      End: rows.length,
    };
    const target = targets[event.key];
    if (target === undefined && event.key !== "Escape") return;
    event.preventDefault();
    event.stopPropagation();
    const row = target !== undefined && rows[Math.min(Math.max(target, 0), rows.length - 1)];
    onSelect(row ? rowKey(row) : null);
  }

  const layout = {
    "--ir-columns": columns.map(({ width }) => `minmax(${width[0]}px, ${width[1]}fr)`).join(" "),
    "--ir-row": `${rowHeight}px`,
    minWidth: columns.reduce((sum, { width }) => sum + width[0], 0),
  };
  const inSight = drawn.some((row) => rowKey(row) === selected);
  return (
    <div
      ref={scroller}
      class="ir-grid"
      role="grid"
      tabIndex={0}
      aria-label={props.label}
      aria-rowcount={rows.length + 1}
      aria-activedescendant={inSight ? `${id}-${selected}` : undefined}
      style={{ maxHeight: maxRows * rowHeight + (headless ? 0 : HEADER_PIXELS) + 1 }}
      onScroll={(event) => setTop(Math.floor(event.currentTarget.scrollTop / rowHeight))}
      onKeyDown={move}
    >
      {!headless && (
        <div class="ir-row ir-header" role="row" aria-rowindex={1} style={layout}>
          {columns.map((column) => (
            <Heading key={column.id} column={column} sort={props.sort} onSort={props.onSort} />
          ))}
        </div>
      )}
      <div
        role="rowgroup"
        {...pointer}
        style={{ ...layout, height: rows.length * rowHeight, paddingTop: first * rowHeight }}
      >
        {drawn.map((row, offset) => {
          const key = rowKey(row);
          if (gone.has(key)) return <div key={`gap/${key}`} class="ir-row" />;
          return (
            // biome-ignore lint/a11y/useKeyWithClickEvents: the grid handles the keys
            <div
              key={slots.get(key)}
              id={`${id}-${key}`}
              class="ir-row"
              role="row"
              data-key={key}
              aria-rowindex={first + offset + 2}
              aria-selected={onSelect && key === selected}
              onClick={() => onSelect?.(key === selected ? null : key)}
            >
              {columns.map((column) => {
                const span = column.span?.(row) ?? 1;
                const style = span > 1 ? `grid-column: span ${span}` : "";
                // A button that awaits its second press must not pass to another row.
                const identity = column.pinned ? `${column.id}/${key}` : column.id;
                return (
                  span > 0 && (
                    <div key={identity} role="gridcell" class={cellClass(column)} style={style}>
                      {column.cell(row)}
                    </div>
                  )
                );
              })}
            </div>
          );
        })}
      </div>
    </div>
  );
}

/** A row keeps its elements while in sight, and then hands them on: new ones are slow to style. */
function useSlots(keys: string[]): ReadonlyMap<string, number> {
  const slots = useRef(new Map<string, number>()).current;
  for (const key of slots.keys()) if (!keys.includes(key)) slots.delete(key);
  const taken = new Set(slots.values());
  let free = 0;
  for (const key of keys.filter((key) => !slots.has(key))) {
    while (taken.has(free)) free++;
    slots.set(key, free++);
  }
  return slots;
}

type HeadingProps<Row> = { column: Column<Row> } & Pick<Props<Row>, "sort" | "onSort">;

/** Each press moves on: ascending, descending, and back to the table's own order. */
function Heading<Row>({ column, sort, onSort }: HeadingProps<Row>) {
  const own = sort?.column === column.id ? sort : null;
  const next = own?.descending ? null : { column: column.id, descending: own !== null };
  return (
    <div
      role="columnheader"
      class={cellClass(column)}
      title={column.title}
      aria-sort={own ? (own.descending ? "descending" : "ascending") : undefined}
    >
      {column.key && onSort ? (
        <button type="button" onClick={() => onSort(next)}>
          <span class="ir-text">{column.title}</span>
          {own && <Icon name={own.descending ? "down" : "up"} />}
        </button>
      ) : (
        column.title
      )}
    </div>
  );
}

/** Text that may be cut short by its cell, and is whole in its tooltip. */
export function Text({ children, class: name = "" }: { children: string; class?: string }) {
  return (
    <span class={`ir-text ${name}`} title={children}>
      {children}
    </span>
  );
}

/** A column that shows one text of each row, and sorts by it. */
export function textColumn<Row>(id: string, width: Width, key: (row: Row) => string, style = "") {
  const cell = (row: Row) => <Text class={style}>{key(row)}</Text>;
  return { id, title: id, width, key, cell };
}

export function buttonColumn<Row>(pixels: number, cell: Column<Row>["cell"]): Column<Row> {
  return { id: "button", title: "", width: [pixels, 0], pinned: true, cell };
}
