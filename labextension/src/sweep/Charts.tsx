import { useState } from "preact/hooks";
import { useView } from "../ui/hooks";
import { Tabs } from "../ui/Tabs";
import { Curves, History } from "./Curves";
import { Importance } from "./Importance";
import { Parallel } from "./Parallel";
import type { Shown } from "./shown";

const CHARTS = { Curves, History, Parallel, Importance };
type Name = keyof typeof CHARTS;

export function Charts(shown: Shown) {
  const { narrow } = useView();
  // Trials that report once have no curve to speak of.
  const once = shown.entries.slice(0, 50).every(({ reports }) => reports <= 1);
  const first = once && shown.sweep.counts.done ? "History" : "Curves";
  return (
    <div class="ir-charts">
      {narrow ? (
        <Pane
          key="all"
          names={["Curves", "History", "Parallel", "Importance"]}
          first={first}
          shown={shown}
        />
      ) : (
        <>
          <Pane key="scores" names={["Curves", "History"]} first={first} shown={shown} />
          <Pane key="settings" names={["Parallel", "Importance"]} first="Parallel" shown={shown} />
        </>
      )}
    </div>
  );
}

function Pane({ names, first, shown }: { names: Name[]; first: Name; shown: Shown }) {
  const [picked, pick] = useState<Name | null>(null);
  const Chart = CHARTS[picked ?? first];
  return (
    <div class="ir-pane">
      <Tabs names={names} chosen={picked ?? first} onChoose={pick} />
      <Chart {...shown} />
    </div>
  );
}
