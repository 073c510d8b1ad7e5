import { Prose } from "../ui/Prose";

// Below its first line, an explanation has labels in a column of this width, and text after them.
const LABEL_COLUMNS = 11;

/** The chain that %why prints, laid out so that it wraps well at any width. */
export function Explanation({ text }: { text: string }) {
  const [headline = "", ...lines] = text.split("\n");
  const steps: { label: string; lines: string[] }[] = [];
  for (const line of lines) {
    const indented = line.startsWith("  ");
    const label = indented ? line.slice(0, LABEL_COLUMNS).trim() : "";
    if (label || !steps.length) steps.push({ label, lines: [] });
    steps.at(-1)?.lines.push(indented ? line.slice(LABEL_COLUMNS) : line);
  }
  return (
    <div class="ir-chain">
      <p>
        <Prose>{headline}</Prose>
      </p>
      {steps.map(({ label, lines }, index) => (
        <p key={index} class="ir-step">
          <span class="ir-dim">{label}</span>
          <span>
            <Prose>{lines.join("\n")}</Prose>
          </span>
        </p>
      ))}
    </div>
  );
}
