import { useEffect, useMemo, useRef, useState } from "preact/hooks";
import type { SweepRow } from "../data/rows";
import { pause } from "../data/source";
import { count, percent } from "../ui/format";
import { Text } from "../ui/Grid";
import { Meter } from "../ui/gauges";
import { useView } from "../ui/hooks";
import { Empty } from "../ui/Notice";
import type { Entry } from "./entries";
import { type Shown, scattered } from "./shown";

// As in ipyray_runtime/sweeps/store/importance.py.
const FEWEST_CONFIGS = 8;
const MOST_CONFIGS = 1000;
const REST_SECONDS = 1;
const MEANING =
  "How much of the score's variance over the search space is due to each dimension. " +
  "An effect of several together is split equally. Pruned trials count; diverged and failed " +
  "ones do not. The rest is noise, or needs more trials to explain.";

export function Importance({ sweep, entries, filtered }: Shown) {
  const configs = useMemo(() => scoredConfigs(entries), [entries]);
  const estimate = useEstimate(sweep.id, filtered ? configs : null);
  if (filtered && !estimate.shares) return <Empty>{estimate.remark}</Empty>;
  const shares = Object.entries((filtered && estimate.shares) || sweep.importance);
  if (!shares.length) return <Empty>{whyNone(sweep, configs.length, filtered)}</Empty>;
  shares.sort(([, a], [, b]) => b - a);
  const unexplained = 100 * shares.reduce((rest, [, share]) => rest - share, 1);
  return (
    <>
      <span class="ir-caption">
        <span class="ir-text" title={MEANING}>
          share of the variance of {sweep.metric}
        </span>
      </span>
      <ul class="ir-importance" aria-label="Importance" aria-busy={filtered && !estimate.current}>
        {shares.map(([name, share]) => (
          <li key={name}>
            <Text>{name}</Text>
            <Meter share={share} />
            <span>{percent(share * 100)}</span>
          </li>
        ))}
      </ul>
      <div class="ir-legend">
        {filtered && (
          <span>among the {count(configs.length, "config")} that the filter leaves</span>
        )}
        {unexplained >= 0.5 && <span>{percent(unexplained)} is unexplained</span>}
      </div>
    </>
  );
}

function scoredConfigs(entries: readonly Entry[]): number[] {
  const scored = entries.filter(({ state }) => state === "done" || state === "pruned");
  return [...new Set(scored.map(({ trials }) => trials[0]?.group ?? 0))];
}

export function whyNone(sweep: SweepRow, configs: number, filtered: boolean): string {
  const going = sweep.state === "running" && !filtered;
  if (!sweep.dimensions.length) return "This sweep has no dimensions to weigh.";
  if (sweep.dimensions.length === 1) {
    return `${sweep.dimensions[0]?.name} is the only dimension. Slice shows its effect.`;
  }
  if (configs < FEWEST_CONFIGS) {
    const has = filtered ? "The filter leaves" : going ? "So far there are" : "This sweep has";
    return `Importance needs ${FEWEST_CONFIGS} configs that are done or pruned. ${has} ${configs}.`;
  }
  if (!sweep.counts.done) return "Importance needs a trial that is done, and none is.";
  return going
    ? "Importance appears a few seconds after the scores first differ."
    : "The scores are all the same, so no dimension matters.";
}

/** The shares among some configs. One request is out at a time, for the latest of them. */
function useEstimate(sweep: string, configs: number[] | null) {
  const { source } = useView();
  const sample = configs?.toSorted((a, b) => scattered(a) - scattered(b)).slice(0, MOST_CONFIGS);
  const key = JSON.stringify(sample ?? null);
  const [answer, setAnswer] = useState<{ key: string; shares?: SweepRow["importance"] }>();
  const [remark, setRemark] = useState("Estimating it for the filtered trials…");
  const queue = useRef<Promise<unknown>>(Promise.resolve());
  useEffect(() => {
    if (!sample) return;
    let current = true;
    const slow = setTimeout(() => setRemark(source.slowReason), 5000);
    queue.current = queue.current.then(async () => {
      if (!current) return;
      try {
        setAnswer({
          key,
          shares: await source.act("sweep.importance", { sweep, configs: sample }),
        });
      } catch (error) {
        setAnswer({ key });
        setRemark(`It cannot be estimated. ${(error as Error).message}`);
      }
      clearTimeout(slow);
      await pause(REST_SECONDS);
    });
    return () => {
      current = false;
      clearTimeout(slow);
    };
  }, [source, sweep, key]);
  return { shares: answer?.shares, current: answer?.key === key, remark };
}
