import type { GpuRow, NodeRow } from "../data/rows";
import { bytes, NONE, percent } from "../ui/format";
import { type Column, Grid, Text } from "../ui/Grid";
import { useView } from "../ui/hooks";
import { useSorted } from "../ui/sorting";
import type { History } from "./history";
import { Trend } from "./Trend";

interface Device extends GpuRow {
  node: NodeRow;
}

/** A row for each GPU of the nodes; nothing if they have none. */
export function Gpus({ nodes, history }: { nodes: readonly NodeRow[]; history: History }) {
  const { narrow } = useView();
  const devices = nodes.flatMap((node) => (node.gpus ?? []).map((gpu) => ({ ...gpu, node })));
  const columns = narrow ? [card(history)] : wideColumns(history);
  const sorted = useSorted(devices, columns);
  if (!devices.length) return null;
  return (
    <Grid
      {...sorted}
      label="GPUs"
      columns={columns}
      rowKey={({ node, id }) => `${node.id}/${id}`}
      rowHeight={narrow ? 80 : 38}
      maxRows={narrow ? 4 : 8}
      headless={narrow}
    />
  );
}

const name = ({ node, id }: Device) => `${node.name} GPU ${id}`;
const holders = ({ held_by }: Device) => held_by.join(", ") || "not reserved";

function wideColumns(history: History): Column<Device>[] {
  const text = (title: string, spell: (gpu: Device) => string, style = ""): Column<Device> => ({
    id: title,
    title,
    width: [112, 2],
    key: spell,
    cell: (gpu) => <Text class={style}>{spell(gpu)}</Text>,
  });
  return [
    text("GPU", name, "ir-name"),
    text("model", ({ model }) => model || NONE),
    {
      id: "use",
      title: "use",
      width: [92, 1],
      key: (gpu) => gpu.percent,
      cell: (gpu) => <Use {...{ gpu, history }} />,
    },
    {
      id: "memory",
      title: "memory",
      width: [132, 2],
      key: (gpu) => gpu.memory_used,
      cell: (gpu) => <Memory {...{ gpu, history }} />,
    },
    text("held by", holders),
  ];
}

function card(history: History): Column<Device> {
  return {
    id: "card",
    title: "GPU",
    width: [0, 1],
    cell: (gpu) => (
      <div class="ir-card">
        <div class="ir-line">
          <Text class="ir-name">{name(gpu)}</Text>
          <Text class="ir-dim">{gpu.model}</Text>
        </div>
        <div class="ir-trends">
          <Use {...{ gpu, history }} titled />
          <Memory {...{ gpu, history }} titled />
        </div>
        <Text class="ir-dim">{holders(gpu)}</Text>
      </div>
    ),
  };
}

interface Props {
  gpu: Device;
  history: History;
  titled?: boolean;
}

function Use({ gpu, history, titled }: Props) {
  return (
    <Trend
      {...{ history, titled }}
      node={gpu.node}
      title="use"
      now={gpu.percent}
      limit={100}
      value={percent}
      outOf=""
      read={(sample) => sample.gpus?.[gpu.id]?.[0] ?? null}
    />
  );
}

function Memory({ gpu, history, titled }: Props) {
  return (
    <Trend
      {...{ history, titled }}
      node={gpu.node}
      title="memory"
      now={gpu.memory_used}
      limit={gpu.memory_total}
      value={bytes}
      outOf={gpu.memory_total ? `of ${bytes(gpu.memory_total)}` : ""}
      read={(sample) => sample.gpus?.[gpu.id]?.[1] ?? null}
      alarm
    />
  );
}
