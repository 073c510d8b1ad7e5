import type { SweepPart, SweepRow } from "../data/rows";
import { Key } from "../plots/Plot";
import { count, metric, roughly } from "../ui/format";
import { useView } from "../ui/hooks";
import { State } from "../ui/State";
import { palette } from "../ui/theme";
import { type Entry, isBest, objectivesOf, partOf } from "./entries";
import { partColor } from "./shown";

interface Props {
  sweep: SweepRow;
  ranked: readonly Entry[];
}

/** The best of a sweep, or of one `part` of a comparison. */
export function Best({ sweep, ranked, part = sweep }: Props & { part?: SweepPart }) {
  if (part.front?.length) {
    return (
      <span class="ir-best ir-text">
        <b>{count(part.front.length, part.seeds > 1 ? "config" : "trial")}</b>{" "}
        <span class="ir-dim">on the Pareto front of {objectivesOf(sweep).join(", ")}</span>
      </span>
    );
  }
  const best =
    part.best !== null && ranked.find((one) => partOf(one, sweep) === part && isBest(one, sweep));
  if (!best) {
    const open = part.state === "running" || part.state === "paused";
    return (
      <span class="ir-best ir-text ir-dim">
        {open ? "no finished trial yet" : "no best trial: none finished with a score"}
      </span>
    );
  }
  return (
    <span class="ir-best ir-text">
      <span class="ir-dim">best {sweep.metric}</span> <b>{metric(best.score)}</b>{" "}
      {best.margin !== null && <span>± {roughly(best.margin)} </span>}
      <span class="ir-dim">
        {best.key.startsWith("c") ? "config" : "trial"} {best.number}
        {best.inherited && ", inherited"}
      </span>
    </span>
  );
}

/** A line for each sweep of a comparison. */
export function Parts({ sweep, ranked }: Props) {
  const colors = palette(useView().dark);
  return (
    <ul class="ir-parts" aria-label="Sweeps">
      {sweep.parts?.map((part) => (
        <li key={part.name}>
          <Key color={partColor(sweep, part.name, colors) ?? ""}>{part.name}</Key>
          <State state={part.state} />
          <span class="ir-dim">
            {part.counts.done ?? 0} of{" "}
            {count(
              Object.values(part.counts).reduce((a, b) => a + b, 0),
              "trial",
            )}{" "}
            done
          </span>
          <Best {...{ sweep, ranked, part }} />
        </li>
      ))}
    </ul>
  );
}
