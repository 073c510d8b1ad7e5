import { percent } from "../ui/format";
import { Text } from "../ui/Grid";
import { Meter } from "../ui/gauges";
import { Empty } from "../ui/Notice";
import type { Shown } from "./shown";

export function Importance({ sweep }: Shown) {
  const shares = Object.entries(sweep.importance).sort(([, a], [, b]) => b - a);
  if (!shares.length) {
    return <Empty>Importance appears once several trials with different scores are done.</Empty>;
  }
  return (
    <>
      <span class="ir-caption">
        <span class="ir-text">how much each dimension moves {sweep.metric}</span>
      </span>
      <ul class="ir-importance" aria-label="Importance">
        {shares.map(([name, share]) => (
          <li key={name}>
            <Text>{name}</Text>
            <Meter share={share} />
            <span>{percent(share * 100)}</span>
          </li>
        ))}
      </ul>
    </>
  );
}
