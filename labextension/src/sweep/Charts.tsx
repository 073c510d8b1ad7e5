import { useState } from "preact/hooks";
import { useView } from "../ui/hooks";
import { Tabs } from "../ui/Tabs";
import { Curves, History } from "./Curves";
import { objectivesOf } from "./entries";
import { Importance } from "./Importance";
import { Parallel } from "./Parallel";
import { Pareto } from "./Pareto";
import { Slice } from "./Slice";
import type { Shown } from "./shown";

const CHARTS = { Pareto, Curves, History, Parallel, Slice, Importance };
type Name = keyof typeof CHARTS;

/** With `once`, the trials report a single time, and so have no curve to speak of. */
export function Charts({ once, ...shown }: Shown & { once: boolean }) {
  const { narrow } = useView();
  const several = objectivesOf(shown.sweep).length > 1;
  const compared = shown.sweep.parts !== undefined;
  const first = several ? "Pareto" : once || compared ? "History" : "Curves";
  const scores: Name[] = several ? ["Pareto", "Curves", "History"] : ["Curves", "History"];
  const settings: Name[] = compared ? ["Slice", "Parallel"] : ["Parallel", "Slice", "Importance"];
  return (
    <div class="ir-charts">
      {narrow ? (
        <Pane key="all" names={[...scores, ...settings]} first={first} shown={shown} />
      ) : (
        <>
          <Pane key="scores" names={scores} first={first} shown={shown} />
          <Pane
            key="settings"
            names={settings}
            first={compared ? "Slice" : "Parallel"}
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
