import type { ButtonHTMLAttributes } from "preact";
import { Icon, type IconName } from "./Icon";

type Props = ButtonHTMLAttributes & { icon?: IconName };

export function Button({ icon, children, ...attributes }: Props) {
  return (
    <button type="button" class="ir-button" {...attributes}>
      {icon && <Icon name={icon} />}
      {children}
    </button>
  );
}

/** A button that unfolds something, with an arrow that shows whether it has. */
export function Fold({ open, ...attributes }: Props & { open: boolean }) {
  return <Button icon={open ? "down" : "right"} aria-expanded={open} {...attributes} />;
}

export function Close({ label, onClick }: { label: string; onClick(): void }) {
  return <Button class="ir-button ir-quiet" icon="cross" aria-label={label} onClick={onClick} />;
}
