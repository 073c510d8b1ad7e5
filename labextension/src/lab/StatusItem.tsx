import { useMemo } from "preact/hooks";
import { isActive } from "../cluster/Jobs";
import type { ListedCluster } from "../data/server";
import { Button } from "../ui/Button";
import { count, short } from "../ui/format";
import { useProblem, useRows, useTabShown, ViewContext, type ViewState } from "../ui/hooks";
import { State } from "../ui/State";
import { useDark } from "../ui/theme";
import { type Follower, useFollower } from "./follower";

export function StatusItem({ follower, onOpen }: { follower: Follower; onOpen(): void }) {
  useFollower(follower);
  const { source, cluster } = follower;
  const [visible, dark] = [useTabShown(), useDark()];
  const view = useMemo<ViewState | undefined>(
    () => source && { source, visible, dark, narrow: true, attempt: async () => {} },
    [source, visible, dark],
  );
  if (!view || !cluster) return null;
  return (
    <ViewContext.Provider value={view}>
      <Button
        class={`ipyray ir-status${dark ? " ir-dark" : ""}`}
        title="Show the Ray cluster panel"
        onClick={onOpen}
      >
        <Summary cluster={cluster} />
      </Button>
    </ViewContext.Provider>
  );
}

function Summary({ cluster: { name, state } }: { cluster: ListedCluster }) {
  const row = useRows("cluster")?.[0];
  const jobs = useRows("jobs")?.filter(isActive).length;
  const sweeps = useRows("sweeps")?.filter((sweep) => sweep.state === "running").length;
  const problem = useProblem();
  if (problem?.kind === "gone") return <State state="stopped" label={`Ray ${name}: stopped`} />;
  if (state === "lost") return <State state="lost" label={`Ray ${name}: lost`} />;
  if (problem || state !== "running" || row?.state === "not answering") {
    const why = problem?.kind === "signed out" ? "signed out" : "not answering";
    return <State state="not answering" label={`Ray ${name}: ${why}`} />;
  }
  const cpus = row?.total.CPU;
  const parts = [
    `Ray ${name}`,
    cpus && `${short(cpus - (row.free.CPU ?? 0))}/${short(cpus)} CPU`,
    jobs && count(jobs, "job"),
    sweeps && count(sweeps, "sweep"),
  ];
  return <State state="running" label={parts.filter(Boolean).join(" · ")} />;
}
