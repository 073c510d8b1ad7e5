import { useMemo } from "preact/hooks";
import type { Problem } from "../data/store";
import { clock, duration } from "./format";
import { useNow, useProblem, useRows, useView } from "./hooks";
import { Notice } from "./Notice";

// An answer comes every few seconds even when nothing has changed.
const STALE_SECONDS = 9;

export const NEXT_STEP: Record<Problem["kind"], string> = {
  lost: "Run %why for the cause, and %cluster start for a new cluster.",
  gone: "Run %cluster start for a new one.",
  unreachable: "Trying again.",
  "signed out": "Reload the page and sign in again.",
  refused: "Trying again.",
};

/** Says so when the rows on show may no longer be true. */
export function Freshness() {
  const { source, visible } = useView();
  const problem = useProblem();
  const cluster = useRows("cluster")?.[0];
  useNow(!problem);
  const shown = useMemo(() => (visible ? Date.now() / 1000 : Infinity), [visible]);
  const { heard } = source.store;
  const asOf = heard > 0 && <b>Stale since {clock(heard)}. </b>;
  if (problem) {
    return (
      <Notice tone={problem.kind === "gone" ? "plain" : "bad"} stale>
        {asOf}
        {problem.message} {NEXT_STEP[problem.kind]}
      </Notice>
    );
  }
  const silence = Date.now() / 1000 - Math.max(heard, shown);
  if (silence > STALE_SECONDS) {
    return (
      <Notice tone="warn" stale>
        {asOf}No news for {duration(Math.round(silence))}. {source.slowReason}
      </Notice>
    );
  }
  if (cluster?.state !== "not answering") return null;
  return (
    <Notice tone="warn" stale>
      <b>Stale. </b>Ray is not answering. Run %why to see what is known.
    </Notice>
  );
}
