import { useMemo } from "preact/hooks";
import type { NodeRow, SampleRow } from "../data/rows";
import { useRows } from "../ui/hooks";
import { byName } from "../ui/sorting";

export interface History {
  byNode: ReadonlyMap<string, readonly SampleRow[]>;
  /** The times that every node's history is drawn between, so that they line up. */
  from: number;
  until: number;
}

const LEAST_SECONDS = 60;

export function useHistory(): History {
  const samples = useRows("samples");
  return useMemo(() => {
    const ordered = (samples ?? []).toSorted((a, b) => a.time - b.time);
    const byNode = Map.groupBy(ordered, ({ node }) => node);
    const [from, until] = [ordered[0]?.time ?? Infinity, ordered.at(-1)?.time ?? -Infinity];
    return { byNode, from: Math.min(from, until - LEAST_SECONDS), until };
  }, [samples]);
}

/** Nodes in trouble first, so that they are in sight on a large cluster. */
export function useNodes(): readonly NodeRow[] | undefined {
  const nodes = useRows("nodes");
  return useMemo(() => {
    const order = ({ state }: NodeRow) => ["not answering", "dead", "alive"].indexOf(state);
    return nodes?.toSorted((a, b) => order(a) - order(b) || byName(a.name, b.name));
  }, [nodes]);
}
