/** A bar that fills to `share` of 1. With `alarm`, it changes colour as it nears the end. */
export function Meter({ share, alarm }: { share: number; alarm?: boolean }) {
  const tone = !alarm || share < 0.8 ? "" : share < 0.92 ? " ir-warn" : " ir-bad";
  return (
    <span class={`ir-meter${tone}`} aria-hidden="true">
      <span style={{ width: `${Math.min(Math.max(share || 0, 0), 1) * 100}%` }} />
    </span>
  );
}

interface SparkProps {
  /** Positions from 0 to 1, with y upwards. */
  points: readonly (readonly [number, number])[];
  area?: boolean;
}

/** A line the size of a word. Tables draw dozens, which is too many for Bokeh. */
export function Spark({ points, area }: SparkProps) {
  const clamp = (value: number) => Math.min(Math.max(value, 0), 1);
  const xy = points.map(([x, y]) => [(clamp(x) * 100).toFixed(1), (19 - clamp(y) * 18).toFixed(1)]);
  const line = xy.length ? `M${xy.join("L")}h0` : "";
  return (
    <svg class="ir-spark" viewBox="0 0 100 20" preserveAspectRatio="none" aria-hidden="true">
      {area && line && <path class="ir-area" d={`${line}V20H${xy[0]?.[0]}z`} />}
      <path d={line} />
    </svg>
  );
}
