import { useMemo, useState } from "preact/hooks";
import type { SweepRow, TrialRow, TrialState } from "../data/rows";
import { count } from "../ui/format";
import { Empty } from "../ui/Notice";
import { Tabs } from "../ui/Tabs";
import { Charts } from "./Charts";
import { Detail } from "./Detail";
import { configEntries, rank, trialEntry } from "./entries";
import { parseFilter } from "./filter";
import { Header } from "./Header";
import { Progress, StateFilter } from "./Progress";
import { TrialTable } from "./TrialTable";

const LEVELS = ["By config", "By trial"] as const;

interface Props {
  sweep: SweepRow;
  trials: readonly TrialRow[];
  /** False when no cluster is there to take a button's request. */
  steerable: boolean;
}

export function SweepView({ sweep, trials, steerable }: Props) {
  const [level, setLevel] = useState<(typeof LEVELS)[number]>("By config");
  const [text, setText] = useState("");
  const [only, setOnly] = useState<TrialState | null>(null);
  const [selected, setSelected] = useState<string | null>(null);
  const grouped = sweep.seeds > 1 && level === "By config";

  const ranked = useMemo(
    () =>
      rank(
        grouped ? configEntries(trials, sweep.seeds, sweep.metric) : trials.map(trialEntry),
        sweep,
      ),
    [trials, sweep, grouped],
  );
  const filter = useMemo(() => {
    const reported = ranked.slice(0, 20).flatMap(({ metrics }) => Object.keys(metrics));
    return parseFilter(text, sweep, [...sweep.columns, ...reported]);
  }, [text, sweep, ranked]);
  const shown = useMemo(
    () =>
      ranked.filter(
        (entry) =>
          (only ? entry.trials.some(({ state }) => state === only) : entry.state !== "pending") &&
          filter.matches(entry),
      ),
    [ranked, only, filter],
  );
  const chosen = selected ? ranked.find(({ key }) => key === selected) : undefined;
  const filtered = only !== null || text.trim() !== "";
  const once = !!sweep.counts.done && ranked.slice(0, 50).every(({ reports }) => reports <= 1);
  const view = { sweep, entries: shown, selected, onSelect: setSelected };

  return (
    <div class="ir-sweep">
      <Header sweep={sweep} trials={trials} ranked={ranked} steerable={steerable} />
      <Progress sweep={sweep} />
      <Charts {...view} once={once} />
      <div class="ir-bar">
        <StateFilter sweep={sweep} only={only} onChange={setOnly} />
        <span class="ir-gap" />
        {filtered && (
          <span class="ir-dim">{count(shown.length, grouped ? "config" : "trial")}</span>
        )}
        {sweep.seeds > 1 && <Tabs names={LEVELS} chosen={level} onChoose={setLevel} />}
        <input
          type="search"
          class="ir-input ir-filter"
          aria-label="Filter trials"
          aria-invalid={filter.mistake !== ""}
          placeholder={`Filter: a word, or ${sweep.metric} ${sweep.mode === "max" ? ">" : "<"} 0.5`}
          maxLength={500}
          value={text}
          onInput={(event) => setText(event.currentTarget.value)}
        />
      </div>
      {filter.mistake && (
        <div class="ir-mistake" role="status">
          {filter.mistake}
        </div>
      )}
      <TrialTable {...view} grouped={grouped} steerable={steerable} />
      {shown.length === 0 && <Empty>{whyEmpty(sweep, only, filtered)}</Empty>}
      {chosen && (
        <Detail
          sweep={sweep}
          entry={chosen}
          onClose={() => setSelected(null)}
          onOpenTrial={(number) => {
            setLevel("By trial");
            setSelected(`t${number}`);
          }}
        />
      )}
    </div>
  );
}

function whyEmpty(sweep: SweepRow, only: TrialState | null, filtered: boolean): string {
  if (only === "pending") return "A pending trial is listed once its config has been drawn.";
  if (filtered) return "No trial matches. Clear the filter to see them all.";
  if (sweep.state === "running") return "The first trials are starting.";
  return "No trial has run. Run the cell again, or add trials.";
}
