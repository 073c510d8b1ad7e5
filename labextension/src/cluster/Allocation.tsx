import type { ClusterRow } from "../data/rows";
import { duration } from "../ui/format";
import { useNow } from "../ui/hooks";
import { Notice } from "../ui/Notice";

/** A Slurm job's time left. */
export function TimeLeft({ cluster }: { cluster: ClusterRow }) {
  const now = useNow(Boolean(cluster.allocation));
  if (!cluster.allocation) return null;
  const { job, ends } = cluster.allocation;
  return (
    <span title={`Until Slurm job ${job} reaches its time limit`}>
      <span class="ir-dim">Job {job}</span>
      <span>{duration(Math.max(0, ends - now))} left</span>
    </span>
  );
}

export function AllocationWarning({ cluster }: { cluster?: ClusterRow }) {
  const warning = cluster?.allocation?.warning;
  return warning ? <Notice tone="warn">{warning}</Notice> : null;
}
