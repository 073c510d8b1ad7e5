import type { ComponentChildren } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { pause } from "../data/source";
import { useView } from "../ui/hooks";
import { palette } from "../ui/theme";
import { loadBokeh } from "./bokeh";
import { type Drawing, Figure, type Layout } from "./figure";

interface Props {
  /** What the plot shows, in words. */
  label: string;
  /** A new layout builds a new figure, so it must keep its identity between draws. */
  layout: Layout;
  drawing: Drawing;
  describe?(key: string): string;
  onPick?(key: string): void;
  children?: ComponentChildren;
}

// Painting is the dearest part of an update, so a stream of them is painted less often.
const REDRAW_MILLISECONDS = 400;

// Figures are built one at a time, each in a task of its own, so that the page stays responsive.
let building: Promise<unknown> = Promise.resolve();
// Bokeh paints in the next frame, and each plot gets a frame of its own.
let painting: Promise<unknown> = Promise.resolve();
const frameEnd = () => new Promise((done) => requestAnimationFrame(() => setTimeout(done)));

export function Plot({ label, layout, drawing, describe, onPick, children }: Props) {
  const { source, dark, visible } = useView();
  const canvas = useRef<HTMLDivElement>(null);
  const drawnAt = useRef(0);
  const due = useRef<(() => void) | null>(null);
  const pressed = useRef(0);
  const seen = useRef(false);
  seen.current ||= visible;
  const wanted = seen.current;
  const [figure, setFigure] = useState<Figure | null>(null);
  const [failure, setFailure] = useState("");
  const [tip, setTip] = useState<{ key: string; left: number; top: number } | null>(null);

  useEffect(() => {
    if (!wanted) return;
    let current = true;
    let remove: (() => void) | undefined;
    async function build() {
      const bokeh = await loadBokeh(() => source.bokehScript());
      await pause(0);
      if (!current || !canvas.current) return;
      const made = new Figure(bokeh, layout, palette(dark));
      remove = await made.mount(canvas.current);
      if (current) setFigure(made);
      else remove();
    }
    building = building.then(build).catch((error) => setFailure(String(error.message)));
    return () => {
      current = false;
      due.current = null;
      remove?.();
      setFigure(null);
    };
  }, [source, layout, dark, wanted]);

  useEffect(() => {
    if (!visible || !figure) return;
    const wait = drawnAt.current + REDRAW_MILLISECONDS - performance.now();
    const timer = setTimeout(
      () => {
        drawnAt.current = performance.now();
        if (!due.current) painting = painting.then(frameEnd).then(paint).catch(reportError);
        due.current = () => figure.draw(drawing);
      },
      Math.max(wait, 0),
    );
    return () => clearTimeout(timer);
  }, [figure, drawing, visible]);

  function paint() {
    const draw = due.current;
    due.current = null;
    draw?.();
  }

  function locate(event: MouseEvent) {
    const box = (event.currentTarget as HTMLElement).getBoundingClientRect();
    const [left, top] = [event.clientX - box.left, event.clientY - box.top];
    const key = figure?.pick(left, top);
    return key === undefined ? null : { key, left: left / box.width, top };
  }

  return (
    <div
      class={tip && onPick ? "ir-plot ir-picking" : "ir-plot"}
      role="img"
      aria-label={label}
      aria-busy={!figure}
      onPointerMove={(event) => describe && setTip(event.buttons ? null : locate(event))}
      onPointerLeave={() => setTip(null)}
      onPointerDownCapture={(event) => {
        pressed.current = event.clientX;
      }}
      onPointerUpCapture={(event) => {
        // A drag zooms, and selects nothing.
        const found = Math.abs(event.clientX - pressed.current) < 4 && locate(event);
        if (found) onPick?.(found.key);
      }}
      onDblClick={() => figure?.resetZoom()}
    >
      <div ref={canvas} class="ir-canvas" />
      {figure ? (
        children
      ) : (
        <div class="ir-empty">
          {failure
            ? `The plot could not be drawn: ${failure} Reload the page.`
            : "Loading the plot…"}
        </div>
      )}
      {tip && describe && (
        <div
          class="ir-tip"
          style={{
            left: `${tip.left * 100}%`,
            top: tip.top,
            translate: `${-tip.left * 100}% -130%`,
          }}
        >
          {describe(tip.key)}
        </div>
      )}
    </div>
  );
}

type KeyProps = { color: string; dashed?: boolean; children: ComponentChildren };

export function Key({ color, dashed, children }: KeyProps) {
  const dashes = `repeating-linear-gradient(90deg, ${color} 0 4px, transparent 0 7px)`;
  return (
    <span class="ir-key">
      <i style={{ background: dashed ? dashes : color }} />
      <span class="ir-text">{children}</span>
    </span>
  );
}
