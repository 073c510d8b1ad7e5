import { useState } from "preact/hooks";
import type { SweepRow, TrialRow } from "../data/rows";
import { Action } from "../ui/Action";
import { Button } from "../ui/Button";
import { metric, roughly } from "../ui/format";
import { useView } from "../ui/hooks";
import { State } from "../ui/State";
import { download, trialsCsv } from "./csv";
import { type Entry, isBest } from "./entries";
import { withEveryMetric } from "./lookup";

interface Props {
  sweep: SweepRow;
  trials: readonly TrialRow[];
  ranked: readonly Entry[];
  steerable: boolean;
}

export function Header({ sweep, trials, ranked, steerable }: Props) {
  const best = sweep.best === null ? undefined : ranked.find((entry) => isBest(entry, sweep));
  const steer = { target: `sweep ${sweep.name}`, values: { sweep: sweep.id } };
  const { source, attempt } = useView();
  async function exportCsv() {
    download(`${sweep.name}.csv`, trialsCsv(sweep, await withEveryMetric(source, sweep, trials)));
  }
  const open = sweep.state === "running" || sweep.state === "paused";
  return (
    <>
      <header class="ir-head">
        <span class="ir-title">{sweep.name}</span>
        <State state={sweep.state} />
        {best ? (
          <span class="ir-best ir-text">
            <span class="ir-dim">best {sweep.metric}</span> <b>{metric(best.score)}</b>{" "}
            {best.margin !== null && <span>± {roughly(best.margin)} </span>}
            <span class="ir-dim">{best.name}</span>
          </span>
        ) : (
          <span class="ir-best ir-text ir-dim">
            {open ? "no finished trial yet" : "no best trial: none finished with a score"}
          </span>
        )}
        <span class="ir-buttons">
          {steerable && sweep.state === "running" && (
            <Action {...steer} label="Pause" icon="pause" action="sweep.pause" />
          )}
          {steerable && sweep.state === "paused" && (
            <Action {...steer} label="Resume" icon="play" action="sweep.resume" />
          )}
          {steerable && open && (
            <Action {...steer} label="Stop" icon="stop" action="sweep.stop" confirm />
          )}
          {steerable && <AddTrials sweep={sweep} />}
          <Button icon="download" aria-label="Export as CSV" onClick={() => attempt(exportCsv)}>
            CSV
          </Button>
        </span>
      </header>
      {sweep.detail && (
        <p class={sweep.state === "failed" ? "ir-remark ir-error" : "ir-remark"}>{sweep.detail}</p>
      )}
    </>
  );
}

function AddTrials({ sweep }: { sweep: SweepRow }) {
  const { source, attempt } = useView();
  const [amount, setAmount] = useState("10");
  return (
    <form
      class="ir-joined"
      onSubmit={(event) => {
        event.preventDefault();
        void attempt(() => source.act("sweep.add", { sweep: sweep.id, count: Number(amount) }));
      }}
    >
      <Button type="submit" icon="plus" aria-label={`Add samples to sweep ${sweep.name}`}>
        Add
      </Button>
      <input
        type="number"
        class="ir-input"
        aria-label="Samples to add"
        required
        min={1}
        value={amount}
        onInput={(event) => setAmount(event.currentTarget.value)}
      />
    </form>
  );
}
