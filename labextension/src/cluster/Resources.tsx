import type { ClusterRow } from "../data/rows";
import { short } from "../ui/format";
import { Meter } from "../ui/gauges";
import { TimeLeft } from "./Allocation";

const MAX_SHOWN = 4;
// The other views show these better.
const HIDDEN = ["memory", "object_store_memory"];

/** How much of each resource is reserved, and for how long they are there. */
export function Resources({ cluster }: { cluster: ClusterRow }) {
  const order = (name: string) => ["GPU", "CPU"].indexOf(name);
  const totals = Object.entries(cluster.total)
    .filter(([name, total]) => total > 0 && !HIDDEN.includes(name))
    .sort(([a], [b]) => order(b) - order(a));
  return (
    <span class="ir-resources">
      {totals.slice(0, MAX_SHOWN).map(([name, total]) => {
        const used = total - (cluster.free[name] ?? 0);
        return (
          <span key={name} title={`${name} reserved by cells, trials and actors`}>
            <span class="ir-dim ir-text">{name}</span>
            <Meter share={used / total} />
            <span>
              {short(used)} of {short(total)}
            </span>
          </span>
        );
      })}
      <TimeLeft cluster={cluster} />
    </span>
  );
}
