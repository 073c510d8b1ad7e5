// Drawn here, because fonts differ in which symbols they have.
const STROKED = {
  check: "M2.5 6.4 5 8.9 9.6 3.4",
  cross: "M3 3l6 6M9 3 3 9",
  ring: "M6 2.7a3.3 3.3 0 1 0 .01 0",
  cut: "M1.5 6h5.5M9.5 3v6",
  pause: "M4 2.8v6.4M8 2.8v6.4",
  warning: "M6 1.6 11 10.4H1zM6 5v2.2M6 8.8v.1",
  again: "M9.8 6a3.8 3.8 0 1 1-1.3-2.9M9 1.2v2.4H6.6",
  plus: "M6 2.3v7.4M2.3 6h7.4",
  download: "M6 1.8v5.8M3.5 5.3 6 7.8l2.5-2.5M2.3 10.2h7.4",
  right: "M4.5 2.8 7.7 6 4.5 9.2",
  down: "M2.8 4.5 6 7.7 9.2 4.5",
  up: "M2.8 7.5 6 4.3 9.2 7.5",
};
const FILLED = {
  dot: "M6 2.5a3.5 3.5 0 1 0 .01 0",
  stop: "M2.8 2.8h6.4v6.4H2.8z",
  play: "M3.3 2 10 6l-6.7 4z",
  star: "m6 .9 1.55 3.3 3.6.45-2.65 2.5.7 3.55L6 8.95 2.8 10.7l.7-3.55L.85 4.65l3.6-.45z",
};
const PATHS = { ...STROKED, ...FILLED };
export type IconName = keyof typeof PATHS;

export function Icon({ name }: { name: IconName }) {
  return (
    <svg
      class={name in FILLED ? "ir-icon ir-filled" : "ir-icon"}
      viewBox="0 0 12 12"
      aria-hidden="true"
    >
      <path d={PATHS[name]} />
    </svg>
  );
}
