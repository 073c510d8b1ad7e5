import { Icon, type IconName } from "./Icon";

// Every state has a shape and a word as well as a colour.
const LOOKS = {
  running: ["dot", "live"],
  alive: ["dot", "live"],
  done: ["check", "good"],
  pending: ["ring", "plain"],
  queued: ["ring", "plain"],
  starting: ["ring", "plain"],
  paused: ["pause", "warn"],
  restarting: ["again", "warn"],
  "not answering": ["warning", "warn"],
  diverged: ["warning", "warn"],
  pruned: ["cut", "plain"],
  stopped: ["stop", "plain"],
  cancelled: ["stop", "plain"],
  failed: ["cross", "bad"],
  dead: ["cross", "bad"],
  lost: ["cross", "bad"],
} satisfies Record<string, [IconName, string]>;
export type StateName = keyof typeof LOOKS;

export function State({ state, label = state }: { state: StateName; label?: string }) {
  const [icon, tone] = LOOKS[state];
  return (
    <span class={`ir-state ir-${tone}`}>
      <Icon name={icon} />
      {label}
    </span>
  );
}
