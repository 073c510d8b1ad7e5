import { useState } from "preact/hooks";
import type { SweepRow } from "../data/rows";
import { Progress } from "../sweep/Progress";
import { SweepView } from "../sweep/SweepView";
import { CellLink } from "../ui/Action";
import { Button, Fold } from "../ui/Button";
import { Text } from "../ui/Grid";
import { useRows } from "../ui/hooks";
import { Empty } from "../ui/Notice";
import { notebookNames } from "../ui/owners";
import { State } from "../ui/State";
import { useSteady } from "../ui/steady";

const PAGE = 5;

/** The cluster's sweeps, newest first. One at a time unfolds into its trial table. */
export function Sweeps() {
  const all = useRows("sweeps");
  const newest = (all ?? []).toSorted((a, b) => b.started - a.started);
  const { rows: sweeps, gone, pointer } = useSteady(newest, ({ id }) => id);
  const [unfolded, setUnfolded] = useState("");
  const [limit, setLimit] = useState(PAGE);
  if (!all) return <Empty>Asking for the sweeps…</Empty>;
  if (!sweeps.length) {
    return (
      <Empty>
        No sweeps. <code>%%tune NAME</code> starts one.
      </Empty>
    );
  }
  const notebooks = notebookNames(sweeps);
  return (
    <ul class="ir-sweeps" {...pointer}>
      {sweeps.slice(0, limit).map((sweep) => {
        const open = sweep.id === unfolded;
        return (
          <li key={sweep.id} inert={gone.has(sweep.id)}>
            <div class="ir-line">
              <Fold
                class="ir-line"
                open={open}
                aria-label={`Trials of ${sweep.name}`}
                onClick={() => setUnfolded(open ? "" : sweep.id)}
              >
                <Text class="ir-name">{sweep.name}</Text>
              </Fold>
              <State state={sweep.state} />
              <span class="ir-gap" />
              <CellLink owner={sweep.owner} notebooks={notebooks} />
            </div>
            {open ? <Trials sweep={sweep} /> : <Progress sweep={sweep} />}
          </li>
        );
      })}
      {sweeps.length > limit && (
        <Button class="ir-fold" icon="plus" onClick={() => setLimit(limit + 4 * PAGE)}>
          {sweeps.length - limit} earlier
        </Button>
      )}
    </ul>
  );
}

function Trials({ sweep }: { sweep: SweepRow }) {
  const trials = useRows(`trials/${sweep.id}`);
  if (!trials) return <Empty>Asking for its trials…</Empty>;
  return <SweepView sweep={sweep} trials={trials} steerable />;
}
