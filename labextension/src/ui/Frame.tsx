import type { ComponentChildren } from "preact";
import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import type { Source } from "../data/source";
import { useFailure } from "./failure";
import { ignoreRepeatedPresses } from "./gestures";
import { useVisible, useWidth, ViewContext, type ViewState } from "./hooks";
import { Notice } from "./Notice";
import { finishRendering } from "./rendering";
import { useDark } from "./theme";

const NARROW_PIXELS = 620;
const SLOW_SECONDS = 1.5;

interface Props {
  source: Source;
  class: string;
  children: ComponentChildren;
}

/** The root of a view: its source, its size and theme, and the notices above it. */
export function Frame({ source, class: name, children }: Props) {
  const element = useRef<HTMLDivElement>(null);
  const visible = useVisible(element);
  const width = useWidth(element);
  const narrow = width ? width < NARROW_PIXELS : name !== "ir-widget";
  const dark = useDark();
  const [slow, setSlow] = useState(0);
  const [failure, setFailure] = useFailure(() => source.store.heard);
  useLayoutEffect(ignoreRepeatedPresses, []);

  const view = useMemo<ViewState>(() => {
    async function attempt(work: () => Promise<unknown>) {
      let late = false;
      const timer = setTimeout(() => {
        late = true;
        setSlow((count) => count + 1);
      }, SLOW_SECONDS * 1000);
      setFailure(null);
      try {
        await work();
      } catch (error) {
        setFailure(error);
      } finally {
        clearTimeout(timer);
        if (late) setSlow((count) => count - 1);
      }
    }
    return { source, visible, narrow, dark, attempt };
  }, [source, visible, narrow, dark]);

  return (
    // Without the data attribute, JupyterLab takes arrows and letters as notebook commands.
    <div
      ref={element}
      class={`ipyray ${name}${narrow ? " ir-narrow" : ""}${dark ? " ir-dark" : ""}`}
      data-lm-suppress-shortcuts="true"
      onKeyDownCapture={finishRendering}
      onClickCapture={finishRendering}
    >
      <ViewContext.Provider value={view}>
        <div class="ir-notices">
          {slow > 0 && <Notice tone="warn">{source.slowReason}</Notice>}
          {failure && (
            <Notice tone="bad" onClose={() => setFailure(null)}>
              {failure}
            </Notice>
          )}
        </div>
        {children}
      </ViewContext.Provider>
    </div>
  );
}
