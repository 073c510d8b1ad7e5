import { useEffect, useState } from "preact/hooks";
import { Refusal } from "../data/source";

const LOOK_SECONDS = 1;
const LEAST_SHOWN_SECONDS = 4;

/**
 * The message of a press that failed. One that only says that the server is away goes by itself
 * once `heard`, the time of the server's last answer in seconds, shows that it is back.
 */
export function useFailure(heard: () => number): [string, (error: unknown) => void] {
  const [error, setError] = useState<unknown>(null);
  useEffect(() => {
    if (!(error instanceof Refusal && ["unreachable", "signed out"].includes(error.kind))) return;
    const due = Date.now() / 1000 + LEAST_SHOWN_SECONDS;
    const timer = setInterval(() => heard() > due && setError(null), LOOK_SECONDS * 1000);
    return () => clearInterval(timer);
  }, [error]);
  return [error ? (error as Error).message : "", setError];
}
