import type { NodeRow, SampleRow } from "../data/rows";
import { Spark } from "../ui/gauges";
import { Icon } from "../ui/Icon";
import type { History } from "./history";

const NEAR_LIMIT = 0.85;

interface Props {
  node: NodeRow;
  history: History;
  title: string;
  now: number | null;
  limit: number | null;
  value(amount: number | null): string;
  outOf: string;
  read(sample: SampleRow): number | null;
  /** Whether reaching the limit does harm. */
  alarm?: boolean;
  titled?: boolean;
}

/** A figure of a node or of one of its GPUs, over its last minutes. */
export function Trend(props: Props) {
  const { node, history, title, now, limit, value, outOf, read, alarm, titled } = props;
  const { byNode, from, until } = history;
  const near = alarm && now !== null && !!limit && now / limit >= NEAR_LIMIT;
  const samples = (byNode.get(node.id) ?? []).filter((sample) => read(sample) !== null);
  const top = limit || Math.max(1, ...samples.map((sample) => read(sample) ?? 0));
  const points = samples.map(
    (sample) => [(sample.time - from) / (until - from), (read(sample) ?? 0) / top] as const,
  );
  const words = `${title}: ${value(now)} ${outOf}`;
  return (
    <div
      class={near ? "ir-trend ir-warn" : "ir-trend"}
      title={near ? `${words}, near the limit` : words}
    >
      <span class="ir-line">
        {near && <Icon name="warning" />}
        {titled && <span class="ir-dim ir-text">{title.split(" ").at(-1)}</span>}
        <span>{value(now)}</span>
        {!titled && <span class="ir-dim ir-text">{outOf}</span>}
      </span>
      <Spark points={points} area />
    </div>
  );
}
