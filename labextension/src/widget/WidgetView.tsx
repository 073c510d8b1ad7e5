import { Actors } from "../cluster/Actors";
import { Memory } from "../cluster/Memory";
import { Nodes } from "../cluster/Nodes";
import { Resources } from "../cluster/Resources";
import type { Source } from "../data/source";
import { SweepView } from "../sweep/SweepView";
import { Frame } from "../ui/Frame";
import { Freshness } from "../ui/Freshness";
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
    <Frame source={source} class="ir-widget">
      {subject.sweep ? <Sweep subject={subject} /> : <Cluster subject={subject} />}
    </Frame>
  );
}

/** The static view shows unless a live one has something better. */
function CoverSaved({ subject }: { subject: Subject }) {
  const [saved, output] = [`.${CSS.escape(subject.saved)}`, ".jp-OutputArea-child"];
  // Only its own neighbour: a copy of the notebook may be open, with the same static view.
  const neighbour = `${output}:has(${saved}-cover) ~ ${output}:has(${saved})`;
  const rule = `${neighbour}, .ir-output:has(${saved}-cover) ${saved}, ${saved}:not(${output} *) { display: none; }`;
  return <style class={`${subject.saved}-cover`}>{rule}</style>;
}

function Sweep({ subject }: { subject: Subject }) {
  const sweeps = useRows("sweeps");
  const sweep = sweeps?.find(({ id }) => id === subject.sweep);
  const trials = useRows(`trials/${subject.sweep}`);
  const ended = ["gone", "lost"].includes(useProblem()?.kind ?? "");
  // The static view knows more than rows that stopped coming, or never came.
  if (!sweep || !trials) return ended || sweeps ? null : <Freshness />;
  if (ended && sweep.state === "running") return <Freshness />;
  const onCluster = subject.cluster !== "";
  return (
    <>
      {onCluster && (sweep.state === "running" || sweep.state === "paused") && <Freshness />}
      <CoverSaved subject={subject} />
      <SweepView sweep={sweep} trials={trials} steerable={onCluster && !ended} />
    </>
  );
}

function Cluster({ subject }: { subject: Subject }) {
  const cluster = useRows("cluster")?.[0];
  const problem = useProblem();
  if (!cluster) {
    return (
      <>
        <Freshness />
        {!problem && <Empty>Asking the cluster…</Empty>}
      </>
    );
  }
  const state = problem?.kind === "gone" ? "stopped" : problem ? "not answering" : cluster.state;
  return (
    <>
      <Freshness />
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
