import { createContext, type RefObject } from "preact";
import { useContext, useEffect, useLayoutEffect, useReducer, useState } from "preact/hooks";
import type { Tables } from "../data/rows";
import { follow, type Source } from "../data/source";
import type { Problem } from "../data/store";

/** What a `Frame` gives to the views inside it. */
export interface ViewState {
  source: Source;
  /** False when scrolled away or in a hidden tab: nothing is fetched or drawn. */
  visible: boolean;
  narrow: boolean;
  dark: boolean;
  /** Runs a button's work, and shows the user if it is slow or fails. */
  attempt(work: () => Promise<unknown>): Promise<void>;
}

export const ViewContext = createContext<ViewState | null>(null);

export function useView(): ViewState {
  const view = useContext(ViewContext);
  if (!view) throw new Error("A view must be inside a Frame");
  return view;
}

export function useRedraw(): () => void {
  return useReducer<number, void>((count) => count + 1, 0)[1];
}

/** The rows of a table, kept current while the view is visible; undefined while loading. */
export function useRows<Name extends keyof Tables>(
  name: Name,
): readonly Tables[Name][] | undefined {
  const { source, visible } = useView();
  const redraw = useRedraw();
  useLayoutEffect(() => {
    // In a task of its own, so that one answer about many large tables does not block the page.
    if (visible) return follow(source, name, () => setTimeout(redraw));
  }, [source, visible, name, redraw]);
  return source.store.rows(name);
}

export function useProblem(): Problem | null {
  const { store } = useView().source;
  const redraw = useRedraw();
  useLayoutEffect(
    () => store.subscribe((changed) => changed.has("problem") && redraw()),
    [store, redraw],
  );
  return store.problem;
}

// One timer for all, so that a table of clocks is laid out once a second and not once a row.
const clocks = new Set<() => void>();
let timer: ReturnType<typeof setInterval> | undefined;

function tick(): void {
  for (const redraw of clocks) redraw();
}

/** The cluster's time, which redraws the caller each second while `ticking`. */
export function useNow(ticking = true): number {
  const { source, visible } = useView();
  const redraw = useRedraw();
  useEffect(() => {
    if (!visible || !ticking) return;
    if (clocks.add(redraw).size === 1) timer = setInterval(tick, 1000);
    return () => {
      clocks.delete(redraw);
      if (!clocks.size) clearInterval(timer);
    };
  }, [visible, ticking, redraw]);
  return source.store.now();
}

export function useTabShown(): boolean {
  const redraw = useRedraw();
  useLayoutEffect(() => {
    document.addEventListener("visibilitychange", redraw);
    return () => document.removeEventListener("visibilitychange", redraw);
  }, [redraw]);
  return !document.hidden;
}

export function useVisible(element: RefObject<HTMLElement>): boolean {
  const [onScreen, setOnScreen] = useState(false);
  useLayoutEffect(() => {
    // A view that is about to be scrolled to is drawn in good time.
    const observer = new IntersectionObserver(
      (entries) => setOnScreen(entries.at(-1)?.isIntersecting ?? false),
      { rootMargin: "400px 0px", scrollMargin: "400px 0px" },
    );
    if (element.current) observer.observe(element.current);
    return () => observer.disconnect();
  }, [element]);
  return useTabShown() && onScreen;
}

/** An element's width in pixels. It keeps the last one while the element is hidden. */
export function useWidth(element: RefObject<HTMLElement>): number {
  const [width, setWidth] = useState(0);
  useLayoutEffect(() => {
    // A redraw inside the observer's own callback would be reported as a resize loop.
    const observer = new ResizeObserver(([entry]) => {
      const measured = Math.round(entry?.contentRect.width ?? 0);
      if (measured) requestAnimationFrame(() => setWidth(measured));
    });
    if (element.current) observer.observe(element.current);
    return () => observer.disconnect();
  }, [element]);
  return width;
}
