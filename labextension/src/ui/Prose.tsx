/** One of ipyray's messages, in which names stand between backticks. It stays text. */
export function Prose({ children }: { children: string }) {
  const parts = children.split(/`([^`\n]+)`/);
  return <>{parts.map((part, index) => (index % 2 ? <b key={index}>{part}</b> : part))}</>;
}
