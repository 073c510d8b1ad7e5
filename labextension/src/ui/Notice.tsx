import type { ComponentChildren } from "preact";
import { Close } from "./Button";
import { Icon } from "./Icon";

interface Props {
  tone: "plain" | "warn" | "bad";
  /** Dims the rest of the view. */
  stale?: boolean;
  onClose?: () => void;
  children: ComponentChildren;
}

export function Notice({ tone, stale, onClose, children }: Props) {
  return (
    <div
      class={`ir-notice ir-${tone}${stale ? " ir-stale" : ""}`}
      role={tone === "bad" ? "alert" : "status"}
    >
      <Icon name={tone === "plain" ? "stop" : "warning"} />
      <span class="ir-gap">{children}</span>
      {onClose && <Close label="Dismiss" onClick={onClose} />}
    </div>
  );
}

/** Takes the place of a view that has nothing to show yet, and says what would fill it. */
export function Empty({ children }: { children: ComponentChildren }) {
  return <div class="ir-empty">{children}</div>;
}
