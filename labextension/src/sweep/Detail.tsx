import { useEffect, useRef, useState } from "preact/hooks";
import type { SweepRow, TrialDetail, TrialRow } from "../data/rows";
import { ignored, pause } from "../data/source";
import { Close } from "../ui/Button";
import { Figures } from "../ui/Figures";
import { metric, setting } from "../ui/format";
import { useView } from "../ui/hooks";
import { State } from "../ui/State";
import type { Entry } from "./entries";

const MAX_FIGURES = 60;
const MAX_CHARACTERS = 20_000;
const REFRESH_SECONDS = 1.5;
// biome-ignore lint/suspicious/noControlCharactersInRegex: terminal colours start with one
const TERMINAL_CODES = /\x1b\[[0-9;?]*[A-Za-z]/g;

interface Props {
  sweep: SweepRow;
  entry: Entry;
  onClose(): void;
  onOpenTrial(number: number): void;
}

export function Detail({ sweep, entry, onClose, onOpenTrial }: Props) {
  const trial = entry.key.startsWith("t") ? entry.trials[0] : undefined;
  const config = Object.entries(entry.config);
  const metrics = Object.entries(entry.metrics).slice(0, MAX_FIGURES);
  const exact = (value: unknown) => (typeof value === "number" ? String(value) : undefined);
  return (
    <section class="ir-detail" aria-label={`Details of ${entry.name}`}>
      <div class="ir-bar">
        <b>{entry.name}</b>
        <State state={entry.state} />
        {entry.step !== null && <span class="ir-dim">mean at step {entry.step}</span>}
        <span class="ir-gap" />
        <Close label="Close details" onClick={onClose} />
      </div>
      <Figures figures={config.map(([name, value]) => [name, exact(value) ?? setting(value)])} />
      <Figures figures={metrics.map(([name, value]) => [name, metric(value), exact(value)])} />
      {trial ? (
        <Logs key={trial.number} sweep={sweep.id} trial={trial} />
      ) : (
        <span class="ir-chips">
          {entry.trials.map(({ number, state, score }) => (
            <button key={number} type="button" onClick={() => onOpenTrial(number)}>
              <State state={state} label={`trial ${number}, ${state}: ${metric(score)}`} />
            </button>
          ))}
        </span>
      )}
    </section>
  );
}

function Logs({ sweep, trial }: { sweep: string; trial: TrialRow }) {
  const { source, visible } = useView();
  const [logs, setLogs] = useState<TrialDetail | null>(null);
  const [remark, setRemark] = useState("Fetching its output…");
  const output = useRef<HTMLPreElement>(null);
  const following = useRef(true);
  const { number, state } = trial;

  useEffect(() => {
    if (!visible) return;
    let current = true;
    const slow = setTimeout(() => setRemark(source.slowReason), 2000);
    async function follow() {
      // Not for every row that an arrow key passes over.
      await pause(0.1);
      while (current) {
        const answer = await source.act("trial.detail", { sweep, trial: number });
        if (current) setLogs(answer);
        if (state !== "running") return;
        await pause(REFRESH_SECONDS);
      }
    }
    follow()
      .catch((error) =>
        current ? setRemark(`Its output cannot be read. ${error.message}`) : ignored(error),
      )
      .finally(() => clearTimeout(slow));
    return () => {
      current = false;
      clearTimeout(slow);
    };
  }, [source, visible, sweep, number, state]);

  useEffect(() => {
    if (logs && following.current) output.current?.scrollTo(0, output.current.scrollHeight);
  }, [logs]);

  const error = logs?.error || trial.error;
  return (
    <>
      {error && <pre class="ir-log ir-error">{asPrinted(error)}</pre>}
      {logs?.output ? (
        <pre
          ref={output}
          class="ir-log"
          onScroll={({ currentTarget: { scrollTop, scrollHeight, clientHeight } }) => {
            following.current = scrollTop + clientHeight > scrollHeight - 8;
          }}
        >
          {asPrinted(logs.output)}
        </pre>
      ) : (
        <span class="ir-dim">{logs ? "It has printed nothing." : remark}</span>
      )}
    </>
  );
}

/** The end of the text as a terminal would leave it: a progress bar is one line. */
function asPrinted(text: string): string {
  const lines = text.slice(-MAX_CHARACTERS).replace(TERMINAL_CODES, "").split("\n");
  const printed = lines.map((line) => line.split("\r").findLast(Boolean) ?? "").join("\n");
  return (text.length > MAX_CHARACTERS ? "…" : "") + printed.trimEnd();
}
