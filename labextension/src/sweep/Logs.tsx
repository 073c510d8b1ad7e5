import { useEffect, useMemo, useRef, useState } from "preact/hooks";
import type { SweepRow, TrialDetail, TrialRow } from "../data/rows";
import { ignored, pause } from "../data/source";
import { Button } from "../ui/Button";
import { number as grouped } from "../ui/format";
import { useView } from "../ui/hooks";

// More than this takes a while to lay out, so it waits to be asked for.
const MAX_CHARACTERS = 20_000;
const REFRESH_SECONDS = 1.5;
// biome-ignore lint/suspicious/noControlCharactersInRegex: terminal colours start with one
const TERMINAL_CODES = /\x1b\[[0-9;?]*[A-Za-z]/g;

/** A trial's error, what it printed and the pictures that it displayed. */
export function Logs({ sweep, trial }: { sweep: SweepRow; trial: TrialRow }) {
  const { source, visible } = useView();
  const [logs, setLogs] = useState<TrialDetail | null>(null);
  const [remark, setRemark] = useState("Fetching its output…");
  const [whole, setWhole] = useState(false);
  const output = useRef<HTMLPreElement>(null);
  const following = useRef(true);
  const { number, state, part } = trial;

  useEffect(() => {
    if (!visible) return;
    let current = true;
    const slow = setTimeout(() => setRemark(source.slowReason), 2000);
    async function follow() {
      // Not for every row that an arrow key passes over.
      await pause(0.1);
      while (current) {
        const answer = await source.act("trial.detail", { sweep: part ?? sweep.id, trial: number });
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
  }, [source, visible, sweep.id, part, number, state]);

  useEffect(() => {
    if (logs && following.current) output.current?.scrollTo(0, output.current.scrollHeight);
  }, [logs]);

  const { text, pictures } = useMemo(() => {
    const lines = logs?.output.split("\n") ?? [];
    const pictures = (logs?.pictures ?? []).map((one) => ({ ...one, alt: lines[one.line] }));
    const taken = new Set(pictures.map(({ line }) => line));
    return { pictures, text: asPrinted(lines.filter((_, line) => !taken.has(line)).join("\n")) };
  }, [logs]);
  const error = logs?.error.trim() ? logs.error : trial.error;
  const cut = whole ? 0 : Math.max(text.length - MAX_CHARACTERS, 0);
  return (
    <>
      {error && <pre class="ir-log ir-error">{asPrinted(error)}</pre>}
      {cut > 0 && (
        <span class="ir-dim">
          The first {grouped(cut)} characters are left out.{" "}
          <Button class="ir-link" onClick={() => setWhole(true)}>
            Show all
          </Button>
          , or print{" "}
          <code>{part ? `sweep[${number}].output` : `${sweep.name}[${number}].output`}</code>.
        </span>
      )}
      {text && (
        <pre
          ref={output}
          class="ir-log"
          onScroll={({ currentTarget: { scrollTop, scrollHeight, clientHeight } }) => {
            following.current = scrollTop + clientHeight > scrollHeight - 8;
          }}
        >
          {text.slice(cut)}
        </pre>
      )}
      {pictures.length > 0 && (
        <div class="ir-pictures">
          {pictures.map(({ line, source, alt }) => (
            <img key={line} src={source} alt={alt} />
          ))}
        </div>
      )}
      {!text && !pictures.length && (
        <span class="ir-dim">{logs ? "It has printed nothing." : remark}</span>
      )}
    </>
  );
}

/** As a terminal would leave it: a progress bar is one line. */
function asPrinted(text: string): string {
  const lines = text.replace(TERMINAL_CODES, "").split("\n");
  return lines
    .map((line) => line.split("\r").findLast(Boolean) ?? "")
    .join("\n")
    .trimEnd();
}
