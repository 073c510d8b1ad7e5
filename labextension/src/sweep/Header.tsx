import { useState } from "preact/hooks";
import type { SweepRow, TrialRow } from "../data/rows";
import { Action } from "../ui/Action";
import { Button } from "../ui/Button";
import { useView } from "../ui/hooks";
import { Icon } from "../ui/Icon";
import { State } from "../ui/State";
import { Best } from "./Best";
import { download, trialsCsv } from "./csv";
import type { Entry } from "./entries";
import { withEveryMetric } from "./lookup";

interface Props {
  sweep: SweepRow;
  trials: readonly TrialRow[];
  ranked: readonly Entry[];
  steerable: boolean;
}

export function Header({ sweep, trials, ranked, steerable }: Props) {
  const edges = Object.entries(sweep.edges ?? {}).map(([name, end]) => `the ${end} end of ${name}`);
  const steer = { target: `sweep ${sweep.name}`, values: { sweep: sweep.id } };
  const { source, attempt } = useView();
  async function exportCsv() {
    download(
      `${sweep.parts ? "comparison" : sweep.name}.csv`,
      trialsCsv(sweep, await withEveryMetric(source, sweep, trials)),
    );
  }
  const open = sweep.state === "running" || sweep.state === "paused";
  return (
    <>
      <header class="ir-head">
        <span class="ir-title">{sweep.name}</span>
        {!sweep.parts && <State state={sweep.state} />}
        {!sweep.parts && <Best sweep={sweep} ranked={ranked} />}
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
      {edges.length > 0 && (
        <p class="ir-remark">
          <span class="ir-state ir-warn">
            <Icon name="warning" />
          </span>{" "}
          The best values lie at {edges.join(" and ")}. Widen the range, and add{" "}
          <code>--from {sweep.name}</code> to keep these trials.
        </p>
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
