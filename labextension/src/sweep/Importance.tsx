import { percent } from "../ui/format";
import { Text } from "../ui/Grid";
import { Meter } from "../ui/gauges";
import { Empty } from "../ui/Notice";
import type { Shown } from "./shown";

const MEANING =
  "How much of the score's variance over the search space is due to each dimension. " +
  "An effect of several together is split equally. Pruned trials count; diverged and failed " +
  "ones do not. The rest is noise, or needs more trials to explain.";

export function Importance({ sweep }: Shown) {
  const shares = Object.entries(sweep.importance).sort(([, a], [, b]) => b - a);
  if (!shares.length) {
    return <Empty>Importance appears once 8 configs have ended, with different scores.</Empty>;
  }
  const unexplained = 100 * shares.reduce((rest, [, share]) => rest - share, 1);
  return (
    <>
      <span class="ir-caption">
        <span class="ir-text" title={MEANING}>
          share of the variance of {sweep.metric}
          {unexplained >= 0.5 && `; ${percent(unexplained)} is unexplained`}
        </span>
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
