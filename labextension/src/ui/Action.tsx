import { useState } from "preact/hooks";
import type { ButtonName, Owner, Values } from "../data/rows";
import { shared } from "../data/source";
import { Button } from "./Button";
import { useView } from "./hooks";
import type { IconName } from "./Icon";

interface Props<Name extends ButtonName> {
  label: string;
  /** What it acts on, for screen readers: "trial 3". */
  target: string;
  action: Name;
  values: NoInfer<Values<Name>>;
  icon?: IconName;
  /** Asks for a second press, for what cannot be undone. A text stands in place of "Confirm". */
  confirm?: boolean | string;
  quiet?: boolean;
}

/** A button that asks the gateway to do something. */
export function Action<Name extends ButtonName>(props: Props<Name>) {
  const { label, target, action, values, icon, confirm, quiet } = props;
  const { source, attempt } = useView();
  const [stage, setStage] = useState<"ready" | "asking" | "waiting">("ready");
  async function press(event: Event) {
    event.stopPropagation();
    if (stage === "waiting") return;
    if (confirm && stage === "ready") return setStage("asking");
    setStage("waiting");
    await attempt(() => source.act(action, values));
    setStage("ready");
  }
  const asking = stage === "asking";
  const question = typeof confirm === "string" ? confirm : "Confirm";
  return (
    <Button
      icon={asking ? undefined : icon}
      class={`ir-button${asking ? " ir-asking" : quiet ? " ir-quiet" : ""}`}
      aria-label={`${asking ? "Confirm: " : ""}${label} ${target}`}
      title={`${label} ${target}`}
      aria-busy={stage === "waiting"}
      onClick={press}
      onBlur={() => asking && setStage("ready")}
    >
      {asking ? question : label}
    </Button>
  );
}

interface LinkProps {
  owner: Owner | null;
  /** From `notebookNames`. Where there are several, the link names the notebook. */
  notebooks?: ReadonlyMap<string, string>;
}

/** "cell 7", which goes to that cell where JupyterLab can take us there. */
export function CellLink({ owner, notebooks }: LinkProps) {
  const { attempt } = useView();
  if (!owner) return null;
  const notebook = notebooks && notebooks.size > 1 && notebooks.get(owner.notebook);
  const cell = owner.cell_number ? `cell ${owner.cell_number}` : owner.cell_id && "cell";
  const label = [notebook, cell].filter(Boolean).join(", ");
  if (!label) return null;
  const { reveal } = shared;
  if (!reveal || !owner.cell_id) {
    return (
      <span class="ir-text" title={owner.notebook}>
        {label}
      </span>
    );
  }
  const go = (event: Event) => {
    event.stopPropagation();
    void attempt(() => reveal(owner));
  };
  return (
    <Button class="ir-link ir-text" title={`Go to ${cell} of ${owner.notebook}`} onClick={go}>
      {label}
    </Button>
  );
}
