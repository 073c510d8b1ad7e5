import { options } from "preact";

let waiting: (() => void) | undefined;

// Apart from the click or key that caused it, on which JupyterLab spends time of its own.
options.debounceRendering = (render) => {
  waiting = render;
  setTimeout(finishRendering);
};

/** Input goes ahead of timers, and a key or click must not act on the state before the last one. */
export function finishRendering(): void {
  const render = waiting;
  waiting = undefined;
  render?.();
}
