import type { ComponentChildren } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { LiveActors } from "../cluster/Actors";
import { AllocationWarning } from "../cluster/Allocation";
import { type Asked, Incidents } from "../cluster/Incidents";
import { isActive, Jobs } from "../cluster/Jobs";
import { Memory } from "../cluster/Memory";
import { Nodes } from "../cluster/Nodes";
import { Resources } from "../cluster/Resources";
import type { ListedCluster } from "../data/server";
import { useAnchoredToPointer } from "../ui/anchor";
import { Fold } from "../ui/Button";
import { Frame } from "../ui/Frame";
import { Freshness, NEXT_STEP } from "../ui/Freshness";
import { bytes, number } from "../ui/format";
import { useProblem, useRows } from "../ui/hooks";
import { Empty, Notice } from "../ui/Notice";
import { State } from "../ui/State";
import { useDark } from "../ui/theme";
import { ClusterList, StartForm, StopButton } from "./Clusters";
import { type Follower, useFollower } from "./follower";
import { Loss } from "./Loss";
import { Sweeps } from "./Sweeps";

interface Props {
  follower: Follower;
  /** The last press of a notification's Explain button. */
  asked?: Asked;
}

export function Panel({ follower, asked }: Props) {
  useFollower(follower);
  const { listing, cluster, source, problem } = follower;
  const element = useRef<HTMLDivElement>(null);
  useAnchoredToPointer(element);
  return (
    <div ref={element} class={`ipyray ir-panel ir-narrow${useDark() ? " ir-dark" : ""}`}>
      {problem && !source?.store.problem && (
        <Notice tone="bad">
          {problem.message} {NEXT_STEP[problem.kind]}
        </Notice>
      )}
      {!listing && !problem && <Empty>Looking for clusters…</Empty>}
      {listing && !cluster && !problem && (
        <div class="ir-top">
          <h2 class="ir-title">No cluster is running</h2>
          <span class="ir-dim">
            Start one here, or run <code>%cluster start</code> in a notebook.
          </span>
        </div>
      )}
      {cluster && !source && <Empty>Starting {cluster.name}…</Empty>}
      {cluster && source && (
        <Frame key={cluster.id} source={source} class="ir-followed">
          <Freshness />
          <Overview follower={follower} cluster={cluster} />
          {cluster.state === "lost" && <Loss cluster={cluster} asked={asked} />}
          {(cluster.state !== "lost" || source.store.heard > 0) && (
            <Sections asked={asked?.loss ? undefined : asked} />
          )}
        </Frame>
      )}
      {listing && (
        <Section title="Clusters" summary={listing.clusters.length || ""}>
          <ClusterList follower={follower} />
          <StartForm follower={follower} />
        </Section>
      )}
    </div>
  );
}

function Overview({ follower, cluster }: { follower: Follower; cluster: ListedCluster }) {
  const row = useRows("cluster")?.[0];
  const silent = useProblem()?.kind === "lost" || row?.state === "not answering";
  const notebook = follower.notebook?.context.path.split("/").at(-1);
  const own = follower.own?.cluster === cluster ? follower.own : undefined;
  const ownText = `The cluster of ${notebook}${own?.joined ? "" : ", from its next cell"}`;
  const relation = own ? ownText : `Not connected to ${notebook}`;
  return (
    <header class="ir-top">
      <div class="ir-line">
        <h2 class="ir-title ir-text">{cluster.name}</h2>
        <State state={cluster.state === "running" && silent ? "not answering" : cluster.state} />
        <span class="ir-gap" />
        <StopButton follower={follower} cluster={cluster} />
      </div>
      {notebook && (
        <span class="ir-dim ir-text" title={relation}>
          {relation}
        </span>
      )}
      {row && <Resources cluster={row} />}
      <AllocationWarning cluster={row} />
    </header>
  );
}

function Sections({ asked }: { asked?: Asked }) {
  const jobs = useRows("jobs")?.filter(isActive).length;
  const sweeps = useRows("sweeps")?.filter(({ state }) => state === "running").length;
  const deaths = useRows("incidents")?.filter(({ normal }) => !normal).length;
  const nodes = useRows("nodes") ?? [];
  const alive = nodes.filter(({ state }) => state === "alive");
  const stored = alive.reduce((sum, node) => sum + (node.store_used ?? 0), 0);
  const health = alive.length < nodes.length ? `${alive.length} of ${nodes.length}` : alive.length;
  return (
    <>
      <Section title="Jobs" summary={jobs ? `${number(jobs)} active` : ""}>
        <Jobs />
      </Section>
      <Section title="Sweeps" summary={sweeps ? `${sweeps} running` : ""}>
        <Sweeps />
      </Section>
      <Section title="Nodes" summary={nodes.length ? `${health} alive` : ""}>
        <Nodes />
      </Section>
      <Section title="Actors" summary="">
        <LiveActors />
      </Section>
      <Section title="Deaths" summary={deaths ? number(deaths) : ""} openedBy={asked}>
        <Incidents asked={asked} />
      </Section>
      <Section title="Object store" summary={stored ? bytes(stored) : ""}>
        <Memory />
      </Section>
    </>
  );
}

interface SectionProps {
  title: string;
  summary: string | number;
  /** Opens the section each time that it changes. */
  openedBy?: object;
  children: ComponentChildren;
}

/** What is folded is not drawn, and so its tables are not fetched. */
function Section({ title, summary, openedBy, children }: SectionProps) {
  const [open, setOpen] = useState(true);
  useEffect(() => {
    if (openedBy) setOpen(true);
  }, [openedBy]);
  return (
    <section class="ir-section" aria-label={title}>
      <Fold class="ir-heading" open={open} onClick={() => setOpen(!open)}>
        <span class="ir-gap">{title}</span>
        <span class="ir-dim">{summary}</span>
      </Fold>
      {open && children}
    </section>
  );
}
