import { useState } from "preact/hooks";
import { useView } from "../ui/hooks";
import { Tabs } from "../ui/Tabs";
import { Curves, History } from "./Curves";
import { Importance } from "./Importance";
import { Parallel } from "./Parallel";
import { Slice } from "./Slice";
import type { Shown } from "./shown";

const CHARTS = { Curves, History, Parallel, Slice, Importance };
type Name = keyof typeof CHARTS;

/** With `once`, the trials report a single time, and so have no curve to speak of. */
export function Charts({ once, ...shown }: Shown & { once: boolean }) {
  const { narrow } = useView();
  const first = once ? "History" : "Curves";
  return (
    <div class="ir-charts">
      {narrow ? (
        <Pane key="all" names={Object.keys(CHARTS) as Name[]} first={first} shown={shown} />
      ) : (
        <>
          <Pane key="scores" names={["Curves", "History"]} first={first} shown={shown} />
          <Pane
            key="settings"
            names={["Parallel", "Slice", "Importance"]}
            first="Parallel"
            shown={shown}
          />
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
