import type { SweepRow, TrialState } from "../data/rows";
import { count, duration, number } from "../ui/format";
import { State } from "../ui/State";
import { STATES } from "./entries";

const UNFINISHED: TrialState[] = ["running", "paused", "pending"];
const FINISHED = STATES.filter((state) => !UNFINISHED.includes(state));

export function Progress({ sweep }: { sweep: SweepRow }) {
  const finished = FINISHED.reduce((sum, state) => sum + (sweep.counts[state] ?? 0), 0);
  // Adding to a sweep that has ended drops what it never drew, so those are counted apart.
  const total = STATES.reduce((sum, state) => sum + (sweep.counts[state] ?? 0), 0);
  const left = sweep.state === "running" ? sweep.seconds_left : null;
  const { inherited = 0, unlimited } = sweep;
  const noun = inherited ? "new trial" : "trial";
  const words = [
    sweep.total > total || unlimited
      ? count(finished - inherited, noun)
      : `${number(finished - inherited)} of ${count(total - inherited, noun)}`,
    sweep.total > total && `${number(sweep.total - total)} more never started`,
    unlimited && sweep.state === "running" && "no limit",
    inherited && `${number(inherited)} inherited`,
    left !== null && `about ${duration(Math.ceil(left))} left`,
  ];
  return (
    <div class="ir-progress">
      <span
        class="ir-meter ir-segments"
        role="progressbar"
        aria-label="Finished trials"
        aria-valuenow={finished}
        aria-valuemax={total}
      >
        {[...FINISHED, "running" as const, "paused" as const].map((state) => (
          <span
            key={state}
            data-state={state}
            title={`${sweep.counts[state] ?? 0} ${state}`}
            style={{ width: `${(100 * (sweep.counts[state] ?? 0)) / Math.max(total, 1)}%` }}
          />
        ))}
      </span>
      <span class="ir-dim">{words.filter(Boolean).join(" · ")}</span>
    </div>
  );
}

interface FilterProps {
  sweep: SweepRow;
  only: TrialState | null;
  onChange(only: TrialState | null): void;
}

/** The count of each state. Pressing one shows only those trials, which unfolds the pending. */
export function StateFilter({ sweep, only, onChange }: FilterProps) {
  return (
    <span class="ir-chips">
      {STATES.filter((state) => sweep.counts[state] || state === only).map((state) => (
        <button
          key={state}
          type="button"
          aria-pressed={state === only}
          title={state === only ? "Show all trials" : `Show only ${state} trials`}
          onClick={() => onChange(state === only ? null : state)}
        >
          <State state={state} label={`${number(sweep.counts[state] ?? 0)} ${state}`} />
        </button>
      ))}
    </span>
  );
}
