import { useMemo, useRef, useState } from "preact/hooks";
import type { SweepRow, TrialRow, TrialState } from "../data/rows";
import { Action } from "../ui/Action";
import { count } from "../ui/format";
import { Empty } from "../ui/Notice";
import { Tabs } from "../ui/Tabs";
import { Parts } from "./Best";
import { Charts } from "./Charts";
import { ColumnChooser } from "./choosers";
import { Detail } from "./Detail";
import { configEntries, objectivesOf, rank, trialEntry } from "./entries";
import { parseFilter } from "./filter";
import { Header } from "./Header";
import { useCurves, useMetrics } from "./lookup";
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
  const [curveMetric, setCurveMetric] = useState<string | null>(null);
  const [picked, pick] = useState<string[] | null>(null);
  const above = useRef<HTMLDivElement>(null);
  const grouped = sweep.seeds > 1 && level === "By config";
  const isOther = (name: string) => !objectivesOf(sweep).includes(name);
  const metrics = picked ?? sweep.columns.filter(isOther);

  const filter = useMemo(() => parseFilter(text, sweep, trials), [text, sweep, trials]);
  const { rows, remark, fetching } = useMetrics(sweep, trials, [...metrics, ...filter.metrics]);
  const curves = useCurves(sweep, curveMetric ?? sweep.metric);
  const ranked = useMemo(
    () => rank(grouped ? configEntries(rows, sweep) : rows.map(trialEntry), sweep),
    [rows, sweep, grouped],
  );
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
  const view = {
    sweep,
    entries: shown,
    filtered,
    curves,
    onCurves: setCurveMetric,
    selected,
    onSelect: setSelected,
  };
  // A remark or a legend that comes or goes would move the rows from under the pointer.
  const holdHeight = (held: boolean) => {
    const element = above.current;
    if (element) element.style.height = held ? `${element.getBoundingClientRect().height}px` : "";
  };

  return (
    <div class="ir-sweep" onKeyDownCapture={() => holdHeight(false)}>
      <div ref={above} class="ir-above">
        <Header sweep={sweep} trials={trials} ranked={ranked} steerable={steerable} />
        {sweep.parts ? <Parts sweep={sweep} ranked={ranked} /> : <Progress sweep={sweep} />}
        <Charts {...view} once={once} />
        <div class="ir-bar">
          <StateFilter sweep={sweep} only={only} onChange={setOnly} />
          {steerable && !!sweep.counts.failed && sweep.state !== "running" && (
            <Action
              label="Retry"
              target="the failed trials"
              icon="again"
              action="sweep.retry"
              values={{ sweep: sweep.id }}
              quiet
            />
          )}
          <span class="ir-gap" />
          {filtered && (
            <span class="ir-dim">{count(shown.length, grouped ? "config" : "trial")}</span>
          )}
          {sweep.seeds > 1 && <Tabs names={LEVELS} chosen={level} onChoose={setLevel} />}
          {sweep.metrics.some(isOther) && (
            <ColumnChooser names={sweep.metrics.filter(isOther)} chosen={metrics} onChoose={pick} />
          )}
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
      </div>
      <div onPointerEnter={() => holdHeight(true)} onPointerLeave={() => holdHeight(false)}>
        <TrialTable {...view} {...{ grouped, steerable, metrics }} />
      </div>
      {shown.length === 0 && (
        <Empty>{fetching ? "Fetching the values…" : whyEmpty(sweep, only, filtered)}</Empty>
      )}
      {(remark || curves.remark) && <Empty>{remark || curves.remark}</Empty>}
      {chosen && (
        <Detail
          sweep={sweep}
          entry={chosen}
          onClose={() => setSelected(null)}
          onOpenTrial={(key) => {
            setLevel("By trial");
            setSelected(key);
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
