import { Actors } from "../cluster/Actors";
import { Memory } from "../cluster/Memory";
import { Nodes } from "../cluster/Nodes";
import { Resources } from "../cluster/Resources";
import type { Source } from "../data/source";
import { SweepView } from "../sweep/SweepView";
import { Frame } from "../ui/Frame";
import { useProblem, useRows } from "../ui/hooks";
import { Empty } from "../ui/Notice";
import { State } from "../ui/State";

const SECTIONS = {
  nodes: { title: "Nodes", Body: Nodes },
  actors: { title: "Actors", Body: Actors },
  memory: { title: "Object store", Body: Memory },
};

/** What a widget shows. ipyray/widgets/view.py fills it in. */
export interface Subject {
  /** The cluster's id; empty for a sweep that was loaded from disk. */
  cluster: string;
  sweep: string;
  sections: (keyof typeof SECTIONS)[];
  /** The class of the static view, which is the next output of the cell. */
  saved: string;
}

export function WidgetView({ source, subject }: { source: Source; subject: Subject }) {
  return (
    <Frame source={source} class="ir-widget" live={subject.cluster !== ""}>
      {subject.sweep ? <Sweep subject={subject} /> : <Cluster subject={subject} />}
    </Frame>
  );
}

/** The static view shows unless a live one has something better. */
function CoverSaved({ subject }: { subject: Subject }) {
  const saved = `.${CSS.escape(subject.saved)}`;
  return <style>{`${saved}, .jp-OutputArea-child:has(${saved}) { display: none; }`}</style>;
}

function Sweep({ subject }: { subject: Subject }) {
  const sweep = useRows("sweeps")?.find(({ id }) => id === subject.sweep);
  const trials = useRows(`trials/${subject.sweep}`);
  const ended = ["gone", "lost"].includes(useProblem()?.kind ?? "");
  if (ended && (!sweep || !trials || sweep.state === "running")) return null;
  if (!sweep || !trials) return <Empty>Waiting for the sweep's first rows…</Empty>;
  return (
    <>
      <CoverSaved subject={subject} />
      <SweepView sweep={sweep} trials={trials} steerable={subject.cluster !== "" && !ended} />
    </>
  );
}

function Cluster({ subject }: { subject: Subject }) {
  const cluster = useRows("cluster")?.[0];
  const problem = useProblem();
  if (!cluster) return problem ? null : <Empty>Asking the cluster…</Empty>;
  const state = problem?.kind === "gone" ? "stopped" : problem ? "not answering" : cluster.state;
  return (
    <>
      <CoverSaved subject={subject} />
      <header class="ir-head">
        <span class="ir-title">{cluster.name}</span>
        <State state={state} />
        <span class="ir-gap" />
        <Resources cluster={cluster} />
      </header>
      {subject.sections.map((name) => {
        const { title, Body } = SECTIONS[name];
        return (
          <section key={name} class="ir-section" aria-label={title}>
            <h3 class="ir-heading">{title}</h3>
            <Body />
          </section>
        );
      })}
    </>
  );
}
