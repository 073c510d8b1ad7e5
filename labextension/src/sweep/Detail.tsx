import type { SweepRow } from "../data/rows";
import { Close } from "../ui/Button";
import { Figures } from "../ui/Figures";
import { metric, setting } from "../ui/format";
import { State } from "../ui/State";
import { configEntries, type Entry, onFront, reported, seedOf, trialEntry } from "./entries";
import { Logs } from "./Logs";
import { useMetrics } from "./lookup";

interface Props {
  sweep: SweepRow;
  entry: Entry;
  onClose(): void;
  onOpenTrial(key: string): void;
}

export function Detail({ sweep, entry, onClose, onOpenTrial }: Props) {
  const trial = entry.key.startsWith("t") ? entry.trials[0] : undefined;
  const config = Object.entries(entry.config);
  const { rows, remark } = useMetrics(sweep, entry.trials, "all");
  const whole = trial ? rows[0] : configEntries(rows, sweep)[0];
  const metrics = Object.entries(whole?.metrics ?? {});
  const exact = (value: unknown) => (typeof value === "number" ? String(value) : undefined);
  return (
    <section class="ir-detail" aria-label={`Details of ${entry.name}`}>
      <div class="ir-bar">
        <b>{entry.name}</b>
        <State state={entry.state} />
        {trial && sweep.seeds > 1 && (
          <span class="ir-dim">
            config {trial.group}, seed {seedOf(trial, sweep)}
          </span>
        )}
        {entry.inherited && <span class="ir-dim">inherited from an earlier search</span>}
        {onFront(entry, sweep) && <span class="ir-dim">on the Pareto front</span>}
        {trial && sweep.scores_best && (
          <span class="ir-dim">scored by its best report, {metric(trial.score)}</span>
        )}
        {entry.partial && <span class="ir-state ir-warn">the mean of only {entry.partial}</span>}
        {entry.step !== null && <span class="ir-dim">mean at step {entry.step}</span>}
        <span class="ir-gap" />
        <Close label="Close details" onClick={onClose} />
      </div>
      <Figures figures={config.map(([name, value]) => [name, exact(value) ?? setting(value)])} />
      <Figures figures={metrics.map(([name, value]) => [name, reported(value), exact(value)])} />
      {trial ? (
        <Logs key={entry.key} sweep={sweep} trial={trial} />
      ) : (
        <span class="ir-chips">
          {entry.trials.map(trialEntry).map(({ key, number, state, score }) => (
            <button key={key} type="button" onClick={() => onOpenTrial(key)}>
              <State state={state} label={`trial ${number}, ${state}: ${metric(score)}`} />
            </button>
          ))}
        </span>
      )}
      {remark && !trial && <span class="ir-dim">{remark}</span>}
    </section>
  );
}
