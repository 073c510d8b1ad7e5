interface Props<Name extends string> {
  names: readonly Name[];
  chosen: Name;
  onChoose(name: NoInfer<Name>): void;
}

export function Tabs<Name extends string>({ names, chosen, onChoose }: Props<Name>) {
  return (
    <span class="ir-tabs">
      {names.map((name) => (
        <button
          key={name}
          type="button"
          aria-pressed={name === chosen}
          onClick={() => onChoose(name)}
        >
          {name}
        </button>
      ))}
    </span>
  );
}
