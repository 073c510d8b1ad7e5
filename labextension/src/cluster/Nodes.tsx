import { useState } from "preact/hooks";
import type { NodeRow, Readings } from "../data/rows";
import { Figures } from "../ui/Figures";
import { ago, bytes, clock, NONE, number, percent, short } from "../ui/format";
import { type Column, Grid, Text } from "../ui/Grid";
import { useNow, useView } from "../ui/hooks";
import { Empty } from "../ui/Notice";
import { State } from "../ui/State";
import { useSorted } from "../ui/sorting";
import { Gpus } from "./Gpus";
import { type History, useHistory, useNodes } from "./history";
import { Trend } from "./Trend";

type Figure = keyof Readings;

interface Gauge {
  field: Figure;
  title: string;
  limit(node: NodeRow): number | null;
  value(amount: number | null): string;
  outOf(node: NodeRow): string;
  /** Whether reaching the limit does harm. A busy CPU does none. */
  alarm: boolean;
}

const amount = (value: number | null) => (value === null ? NONE : number(value));
const processor = (title: "CPU" | "GPU", field: Figure): Gauge => ({
  field,
  title,
  limit: () => 100,
  value: percent,
  outOf: ({ resources }) => (resources[title] ? `of ${short(resources[title])}` : ""),
  alarm: false,
});
const limited = (title: string, field: Figure, value: Gauge["value"], limit: Gauge["limit"]) => ({
  field,
  title,
  limit,
  value,
  outOf: (node: NodeRow) => (limit(node) ? `of ${value(limit(node))}` : ""),
  alarm: true,
});
const GAUGES: Gauge[] = [
  processor("CPU", "cpu_percent"),
  limited("memory", "memory_used", bytes, (node) => node.memory_total),
  processor("GPU", "gpu_percent"),
  limited("open files", "open_files", amount, (node) => node.open_files_limit),
];

export function Nodes() {
  const { narrow } = useView();
  const nodes = useNodes();
  const history = useHistory();
  const [selected, setSelected] = useState<string | null>(null);
  const hasGpu = nodes?.some(({ resources }) => resources.GPU);
  const gauges = GAUGES.filter(({ title }) => title !== "GPU" || hasGpu);
  const columns = narrow ? [card(gauges, history)] : wideColumns(gauges, history);
  const sorted = useSorted(nodes ?? [], columns);
  if (!nodes?.length) return <Empty>Waiting for the first word from the nodes…</Empty>;
  const chosen = nodes.find(({ id }) => id === selected);
  return (
    <>
      <Grid
        {...sorted}
        label="Nodes"
        columns={columns}
        rowKey={({ id }) => id}
        rowHeight={narrow ? 62 : 38}
        maxRows={narrow ? 5 : 8}
        headless={narrow}
        selected={selected}
        onSelect={setSelected}
      />
      {chosen && <NodeDetail node={chosen} />}
      <Gpus nodes={nodes} history={history} />
    </>
  );
}

function wideColumns(gauges: Gauge[], history: History): Column<NodeRow>[] {
  const figures = gauges.map(
    (gauge, index): Column<NodeRow> => ({
      id: gauge.field,
      title: gauge.title,
      width: [132, 2],
      key: (node) => (node.state === "dead" ? null : node[gauge.field]),
      // A dead node's cause takes the place of its figures.
      span: (node) => (node.state !== "dead" ? 1 : index ? 0 : gauges.length),
      cell: (node) =>
        node.state === "dead" ? <Cause node={node} /> : <NodeTrend {...{ node, gauge, history }} />,
    }),
  );
  return [
    {
      id: "name",
      title: "node",
      width: [92, 1],
      key: ({ name }) => name,
      cell: ({ name }) => <Text class="ir-name">{name}</Text>,
    },
    {
      id: "state",
      title: "state",
      width: [112, 0],
      key: ({ state }) => state,
      cell: ({ state }) => <State state={state} />,
    },
    ...figures,
    {
      id: "heard",
      title: "last heard",
      width: [86, 0],
      numeric: true,
      key: (node) => node.last_heard,
      cell: (node) => <LastHeard node={node} />,
    },
  ];
}

function card(gauges: Gauge[], history: History): Column<NodeRow> {
  return {
    id: "card",
    title: "node",
    width: [0, 1],
    cell: (node) => (
      <div class="ir-card">
        <div class="ir-line">
          <Text class="ir-name">{node.name}</Text>
          <State state={node.state} />
          <span class="ir-gap" />
          <LastHeard node={node} />
        </div>
        {node.state === "dead" ? (
          <Cause node={node} />
        ) : (
          <div class="ir-trends">
            {gauges.map((gauge) => (
              <NodeTrend key={gauge.field} {...{ node, gauge, history }} titled />
            ))}
          </div>
        )}
      </div>
    ),
  };
}

interface TrendProps {
  node: NodeRow;
  gauge: Gauge;
  history: History;
  titled?: boolean;
}

function NodeTrend({ node, gauge, history, titled }: TrendProps) {
  return (
    <Trend
      {...{ ...gauge, node, history, titled }}
      now={node[gauge.field]}
      limit={gauge.limit(node)}
      outOf={gauge.outOf(node)}
      read={(sample) => sample[gauge.field]}
    />
  );
}

function Cause({ node }: { node: NodeRow }) {
  return <Text class="ir-cause">{node.cause || "The cause is unknown."}</Text>;
}

function LastHeard({ node }: { node: NodeRow }) {
  const now = useNow(node.state !== "dead");
  return (
    <span class="ir-dim" title={`Last heard from at ${clock(node.last_heard)}`}>
      {node.state === "dead" ? clock(node.last_heard) : ago(now - node.last_heard)}
    </span>
  );
}

function NodeDetail({ node }: { node: NodeRow }) {
  const figures: [string, string][] = [
    ["address", node.address],
    ["id", node.id.slice(0, 12)],
    ...GAUGES.filter(({ field }) => node[field] !== null).map((gauge): [string, string] => [
      gauge.title,
      `${gauge.value(node[gauge.field])} ${gauge.outOf(node)}`,
    ]),
  ];
  return (
    <section class="ir-detail" aria-label={`Details of node ${node.name}`}>
      {node.cause && <p class="ir-remark ir-error">{node.cause}</p>}
      <Figures figures={figures} />
      <span class="ir-dim">
        For its logs, run <code>%cluster logs {node.name}</code>
      </span>
    </section>
  );
}
