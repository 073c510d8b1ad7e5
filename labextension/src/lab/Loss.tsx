import { useEffect, useRef, useState } from "preact/hooks";
import { Explanation } from "../cluster/Explanation";
import type { Asked } from "../cluster/Incidents";
import { explainLoss, type ListedCluster } from "../data/server";
import { ignored } from "../data/source";

/** Why a cluster was lost. It has no gateway left to list that among its deaths. */
export function Loss({ cluster, asked }: { cluster: ListedCluster; asked?: Asked }) {
  const [text, setText] = useState("");
  const element = useRef<HTMLElement>(null);
  useEffect(() => {
    explainLoss(cluster.id).then(setText, ignored);
    if (asked?.loss) element.current?.scrollIntoView({ block: "nearest" });
  }, [asked]);
  return (
    <section ref={element} class="ir-loss" aria-label="Why it was lost">
      <Explanation text={text || `Cluster \`${cluster.name}\` was lost: ${cluster.cause}`} />
    </section>
  );
}
