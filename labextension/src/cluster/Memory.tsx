import { useMemo } from "preact/hooks";
import type { NodeRow, ObjectRow } from "../data/rows";
import type { Drawing, Layout } from "../plots/figure";
import { Key, Plot } from "../plots/Plot";
import { Action, CellLink } from "../ui/Action";
import { bytes, count, short } from "../ui/format";
import { buttonColumn, type Column, Grid, textColumn } from "../ui/Grid";
import { Meter } from "../ui/gauges";
import { useRows, useView } from "../ui/hooks";
import { Icon } from "../ui/Icon";
import { Empty } from "../ui/Notice";
import { notebookNames } from "../ui/owners";
import { useSorted } from "../ui/sorting";
import { palette } from "../ui/theme";
import { useHistory, useNodes } from "./history";

const KINDS: Record<ObjectRow["kind"], string> = {
  kept: "kept value",
  result: "job result",
  input: "input in use",
  cached: "cached input",
  ray: "Ray object",
};

// Time is in minutes, so that its ticks are round numbers of them.
const LAYOUT: Layout = {
  x: { label: (minutes) => (minutes ? `-${short(-minutes)} min` : "now"), ticks: 3 },
  y: { label: bytes, fromZero: true, ticks: 3 },
  margins: [6, 14, 20, 52],
};

export function Memory() {
  const nodes = useNodes()?.filter(({ state }) => state !== "dead");
  if (!nodes) return <Empty>Asking for the object store…</Empty>;
  const sum = (field: "store_used" | "store_total" | "spilled") =>
    nodes.reduce((total, node) => total + (node[field] ?? 0), 0);
  const [used, total, spilled] = [sum("store_used"), sum("store_total"), sum("spilled")];
  const measured = nodes.every((node) => node.spilled !== null);
  return (
    <>
      <div class="ir-bar ir-usage">
        <span>
          <b>{bytes(used)}</b> <span class="ir-dim">of {bytes(total)} used</span>
        </span>
        <Meter share={used / total} alarm />
        {spilled > 0 ? (
          <span
            class="ir-state ir-warn"
            title="Release values, or restart with a larger --object-store"
          >
            <Icon name="warning" />
            {bytes(spilled)} spilled to disk
          </span>
        ) : (
          measured && <span class="ir-dim">nothing spilled</span>
        )}
      </div>
      <div class="ir-store">
        <StoreHistory nodes={nodes} />
        <Values />
      </div>
    </>
  );
}

function StoreHistory({ nodes }: { nodes: readonly NodeRow[] }) {
  const colors = palette(useView().dark);
  const { byNode, from, until } = useHistory();
  const held = (node: NodeRow) => (node.store_used ?? 0) + (node.spilled ?? 0);
  const fullest = nodes.toSorted((a, b) => held(b) - held(a)).slice(0, colors.series.length);
  const drawn = nodes.filter((node) => fullest.includes(node));
  const ids = drawn.map(({ id }) => id).join();
  const drawing = useMemo(() => {
    const drawing: Drawing = { lines: [], dots: [], bands: [] };
    for (const [index, id] of ids.split(",").entries()) {
      const samples = (byNode.get(id) ?? []).filter(({ store_used }) => store_used !== null);
      const color = colors.series[index] ?? colors.faint;
      const xs = samples.map(({ time }) => (time - until) / 60);
      const used = samples.map(({ store_used }) => store_used ?? 0);
      const spilled = samples.map(({ spilled }) => spilled ?? 0);
      const line = { xs, color, width: 1.75, alpha: 1 };
      drawing.lines.push({ ...line, ys: used });
      if (spilled.some(Boolean)) drawing.lines.push({ ...line, ys: spilled, dashed: true });
      if (!ids.includes(",")) drawing.bands.push({ xs, lows: xs.map(() => 0), highs: used, color });
    }
    // An unseen dot keeps the axes sensible while the store is empty and its history short.
    drawing.dots.push({ x: (from - until) / 60 || -1, y: 1e6, color: colors.faint, size: 0 });
    return drawing;
  }, [byNode, from, until, ids, colors]);
  const which = drawn.length < nodes.length ? `the fullest ${drawn.length} of ` : "";
  return (
    <div class="ir-store-history">
      <Plot
        label={`Object store use over time on ${which}${count(nodes.length, "node")}`}
        layout={LAYOUT}
        drawing={drawing}
      />
      <div class="ir-legend">
        {drawn.map((node, index) => (
          <Key key={node.id} color={colors.series[index] ?? ""}>
            {node.name} {bytes(node.store_used)}
            {node.spilled ? ` in memory, ${bytes(node.spilled)} on disk` : ""}
          </Key>
        ))}
        {drawing.lines.some(({ dashed }) => dashed) && (
          <Key color={colors.text} dashed>
            on disk; a value can be in both
          </Key>
        )}
        {which && <span>and {short(nodes.length - drawn.length)} emptier</span>}
      </div>
    </div>
  );
}

function Values() {
  const { narrow } = useView();
  const [ours, others] = [useRows("objects"), useRows("ray_objects")];
  const largest = useMemo(
    () => [...(ours ?? []), ...(others ?? [])].sort((a, b) => b.size - a.size),
    [ours, others],
  );
  const columns = valueColumns(notebookNames(largest)).filter(
    ({ id }) => !narrow || !["type", "held as"].includes(id),
  );
  const sorted = useSorted(largest, columns);
  if (!largest.length) {
    return (
      <Empty>
        The store holds no values. <code>%%remote --keep NAME</code> leaves one there.
      </Empty>
    );
  }
  return (
    <Grid
      {...sorted}
      label="Largest values"
      columns={columns}
      rowKey={({ kind, id }) => `${kind}/${id}`}
      maxRows={6}
      headless={narrow}
    />
  );
}

const nameOf = ({ name, id }: ObjectRow) => name || id.slice(0, 12);
const heldAs = ({ kind }: ObjectRow) => KINDS[kind];

const valueColumns = (notebooks: ReadonlyMap<string, string>): Column<ObjectRow>[] => [
  textColumn("variable", [60, 2], nameOf, "ir-name"),
  textColumn("type", [72, 1.5], ({ type_name }) => type_name),
  { ...textColumn("held as", [92, 1], heldAs, "ir-dim"), key: ({ kind }) => kind },
  {
    id: "size",
    title: "size",
    width: [72, 0],
    numeric: true,
    key: ({ size }) => size,
    cell: ({ size }) => bytes(size),
  },
  {
    id: "cell",
    title: "from",
    width: [64, notebooks.size > 1 ? 2.5 : 0],
    cell: ({ owner }) => <CellLink owner={owner} notebooks={notebooks} />,
  },
  buttonColumn(66, (value) => {
    const about = { target: nameOf(value), values: { object: value.id } };
    return (
      value.releasable && (
        <Action {...about} label="Release" action="object.release" confirm quiet />
      )
    );
  }),
];
