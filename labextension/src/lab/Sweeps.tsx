import { useState } from "preact/hooks";
import type { SweepRow } from "../data/rows";
import { Progress } from "../sweep/Progress";
import { SweepView } from "../sweep/SweepView";
import { CellLink } from "../ui/Action";
import { Text } from "../ui/Grid";
import { useRows } from "../ui/hooks";
import { Icon } from "../ui/Icon";
import { Empty } from "../ui/Notice";
import { State } from "../ui/State";

const PAGE = 5;

/** The cluster's sweeps, newest first. One at a time unfolds into its trial table. */
export function Sweeps() {
  const sweeps = useRows("sweeps")?.toSorted((a, b) => b.started - a.started);
  const [unfolded, setUnfolded] = useState("");
  const [limit, setLimit] = useState(PAGE);
  if (!sweeps) return <Empty>Asking for the sweeps…</Empty>;
  if (!sweeps.length) {
    return (
      <Empty>
        No sweeps. <code>%%tune NAME</code> starts one.
      </Empty>
    );
  }
  return (
    <ul class="ir-sweeps">
      {sweeps.slice(0, limit).map((sweep) => {
        const open = sweep.id === unfolded;
        return (
          <li key={sweep.id}>
            <div class="ir-line">
              <button
                type="button"
                class="ir-line"
                aria-expanded={open}
                aria-label={`Trials of ${sweep.name}`}
                onClick={() => setUnfolded(open ? "" : sweep.id)}
              >
                <Icon name={open ? "down" : "right"} />
                <Text class="ir-name">{sweep.name}</Text>
              </button>
              <State state={sweep.state} />
              <span class="ir-gap" />
              <CellLink owner={sweep.owner} />
            </div>
            {open ? <Trials sweep={sweep} /> : <Progress sweep={sweep} />}
          </li>
        );
      })}
      {sweeps.length > limit && (
        <button type="button" class="ir-fold" onClick={() => setLimit(limit + 4 * PAGE)}>
          <Icon name="plus" />
          {sweeps.length - limit} earlier
        </button>
      )}
    </ul>
  );
}

function Trials({ sweep }: { sweep: SweepRow }) {
  const trials = useRows(`trials/${sweep.id}`);
  if (!trials) return <Empty>Asking for its trials…</Empty>;
  return <SweepView sweep={sweep} trials={trials} steerable />;
}
