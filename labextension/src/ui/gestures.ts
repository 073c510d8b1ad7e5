import { shared } from "../data/source";

// What most systems allow between the clicks of a double-click.
const REPEAT_MS = 500;
const VIEWS = ".ipyray, .ir-dialog";

/**
 * Makes a double-click, or a key that is held or struck twice, one press. It listens to the whole
 * page, because the second half may land on a dialog, or on whatever the first half uncovered.
 */
export function ignoreRepeatedPresses(): void {
  if (shared.ignoresRepeats) return;
  shared.ignoresRepeats = true;
  let clickedInView = false;
  let clickedButton = false;
  let lastKey: { key: string; time: number } | undefined;

  function onClick(event: MouseEvent) {
    // A click that a key makes has no count.
    if (event.detail === 0) return;
    lastKey = undefined;
    if (event.detail === 1) {
      clickedInView = within(event, VIEWS) && !within(event, "input");
      clickedButton = clickedInView && within(event, "button");
    } else if (clickedInView) swallow(event);
  }

  // It would take the focus from a dialog that has just opened. On text, it selects a word.
  function onMouseDown(event: MouseEvent) {
    if (event.detail > 1 && clickedButton) swallow(event);
  }

  function onKey(event: KeyboardEvent) {
    const { key, repeat, timeStamp: time } = event;
    const again = lastKey?.key === key && (repeat || time - lastKey.time < REPEAT_MS);
    const presses = key === "Enter" || (key === " " && within(event, "button"));
    lastKey = again || (presses && within(event, VIEWS)) ? { key, time } : undefined;
    if (again) swallow(event);
  }

  window.addEventListener("click", onClick, true);
  window.addEventListener("mousedown", onMouseDown, true);
  window.addEventListener("keydown", onKey, true);
}

function within(event: Event, selector: string): boolean {
  return event.composedPath().some((node) => node instanceof Element && node.matches(selector));
}

function swallow(event: Event): void {
  event.preventDefault();
  event.stopImmediatePropagation();
}
