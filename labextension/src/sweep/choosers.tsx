import { useState } from "preact/hooks";
import { Fold } from "../ui/Button";

interface SelectProps {
  label: string;
  names: readonly string[];
  chosen: string;
  onChoose(name: string): void;
}

/** One of the user's names, which is plain text where there is no other. */
export function Select({ label, names, chosen, onChoose }: SelectProps) {
  const all = [...new Set([...names, chosen])];
  if (all.length < 2) return <span class="ir-text">{chosen}</span>;
  return (
    <select
      class="ir-input ir-select"
      aria-label={label}
      value={chosen}
      onChange={(event) => onChoose(event.currentTarget.value)}
    >
      {all.map((name) => (
        <option key={name} value={name}>
          {name}
        </option>
      ))}
    </select>
  );
}

interface ColumnsProps {
  names: readonly string[];
  chosen: readonly string[];
  onChoose(names: string[]): void;
}

/** Which metrics have a column. Its list takes a line of its own in the bar. */
export function ColumnChooser({ names, chosen, onChoose }: ColumnsProps) {
  const [open, setOpen] = useState(false);
  const toggle = (name: string) =>
    onChoose(chosen.includes(name) ? chosen.filter((one) => one !== name) : [...chosen, name]);
  return (
    <>
      <Fold open={open} onClick={() => setOpen(!open)}>
        Columns
      </Fold>
      {open && (
        <div class="ir-choices" role="group" aria-label="Metrics with a column">
          {names.map((name) => (
            <label key={name}>
              <input
                type="checkbox"
                checked={chosen.includes(name)}
                onChange={() => toggle(name)}
              />
              <span class="ir-text">{name}</span>
            </label>
          ))}
        </div>
      )}
    </>
  );
}
