type Figure = readonly [name: string, value: string, exact?: string];

/** Names and their values, run together on as few lines as fit. */
export function Figures({ figures }: { figures: readonly Figure[] }) {
  return (
    <ul class="ir-figures">
      {figures.map(([name, value, exact]) => (
        <li key={name} title={exact}>
          <span class="ir-dim">{name}</span> {value}
        </li>
      ))}
    </ul>
  );
}
