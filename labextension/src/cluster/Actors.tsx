import { useMemo, useState } from "preact/hooks";
import type { ActorRow, NodeRow } from "../data/rows";
import { Action, CellLink } from "../ui/Action";
import { duration, number } from "../ui/format";
import { buttonColumn, type Column, Grid, textColumn } from "../ui/Grid";
import { useNow, useRows, useView } from "../ui/hooks";
import { Empty } from "../ui/Notice";
import { notebookNames } from "../ui/owners";
import { State } from "../ui/State";
import { useSorted } from "../ui/sorting";
import { Incidents } from "./Incidents";

export function Actors() {
  return (
    <>
      <LiveActors />
      <Incidents />
    </>
  );
}

export function LiveActors() {
  const { narrow } = useView();
  const actors = useRows("actors");
  const nodes = useRows("nodes");
  const [text, setText] = useState("");
  // The notebook's own actors first, then the newest.
  const live = useMemo(
    () =>
      (actors ?? [])
        .filter(({ state }) => state !== "dead")
        .sort((a, b) => Number(!a.owner) - Number(!b.owner) || b.started - a.started),
    [actors],
  );
  const shown = useMemo(() => {
    const word = text.trim().toLowerCase();
    const has = ({ name, class_name, state }: ActorRow) =>
      `${name}\n${class_name}\n${state}`.toLowerCase().includes(word);
    return word ? live.filter(has) : live;
  }, [live, text]);
  const notebooks = useMemo(() => notebookNames(live), [live]);
  const columns = actorColumns(nodes ?? [], live, notebooks).filter(
    ({ id }) => !narrow || ["actor", "state", "cell", "button"].includes(id),
  );
  const sorted = useSorted(shown, columns);
  if (!actors) return <Empty>Asking for the actors…</Empty>;
  if (!live.length) {
    return (
      <Empty>
        No actor is alive. <code>%%actor NAME</code> starts one.
      </Empty>
    );
  }
  return (
    <>
      {(live.length > 8 || text) && (
        <div class="ir-bar">
          <span class="ir-dim ir-gap">{number(live.length)} live</span>
          <input
            type="search"
            class="ir-input ir-filter"
            aria-label="Filter actors"
            placeholder="Filter by name or class"
            value={text}
            onInput={(event) => setText(event.currentTarget.value)}
          />
        </div>
      )}
      <Grid
        {...sorted}
        label="Live actors"
        columns={columns}
        rowKey={({ id }) => id}
        maxRows={8}
        headless={narrow}
      />
    </>
  );
}

const nameOf = ({ name, class_name }: ActorRow) => name || class_name;

const groupOf = ({ name }: ActorRow) => /^(.*)\[\d+\]$/.exec(name)?.[1];

/** Only the actors that %%actor made can be killed from here, and a group only as a whole. */
function killButton(actor: ActorRow, live: readonly ActorRow[]) {
  if (!actor.owner || actor.class_name !== "%%actor") return null;
  const kill = { action: "actor.kill", values: { actor: actor.id }, quiet: true } as const;
  const group = groupOf(actor);
  const isReplica = (other: ActorRow) =>
    other.owner?.notebook === actor.owner?.notebook && groupOf(other) === group;
  const replicas = group ? live.filter(isReplica).length : 1;
  if (replicas < 2) {
    return <Action {...kill} label="Kill" target={`actor ${nameOf(actor)}`} confirm />;
  }
  const target = `${replicas} replicas of ${group}`;
  return <Action {...kill} label="Kill all" target={target} confirm={`All ${replicas}?`} />;
}

function actorColumns(
  nodes: readonly NodeRow[],
  live: readonly ActorRow[],
  notebooks: ReadonlyMap<string, string>,
): Column<ActorRow>[] {
  const names = new Map(nodes.map(({ id, name }) => [id, name]));
  const nodeName = ({ node }: ActorRow) => names.get(node) ?? node.slice(0, 12);
  return [
    textColumn("actor", [60, 2], nameOf, "ir-name"),
    {
      id: "state",
      title: "state",
      width: [86, 0],
      key: ({ state }) => state,
      cell: ({ state }) => <State state={state} />,
    },
    textColumn("class", [80, 2], ({ class_name }) => class_name),
    textColumn("node", [80, 1], nodeName),
    {
      id: "restarts",
      title: "restarts",
      width: [72, 0.5],
      numeric: true,
      key: ({ restarts }) => restarts,
      cell: ({ restarts }) => <span class={restarts ? "" : "ir-dim"}>{restarts}</span>,
    },
    {
      id: "age",
      title: "up for",
      width: [68, 0.5],
      numeric: true,
      key: ({ started }) => -started,
      cell: ({ started }) => <Age since={started} />,
    },
    {
      id: "cell",
      title: "from",
      width: [64, notebooks.size > 1 ? 2.5 : 0.3],
      cell: ({ owner }) => <CellLink owner={owner} notebooks={notebooks} />,
    },
    buttonColumn(62, (actor) => killButton(actor, live)),
  ];
}

export function Age({ since, until }: { since: number; until?: number | null }) {
  const now = useNow(!until);
  const seconds = until ? until - since : Math.round(now - since);
  return <span class="ir-dim ir-whole">{since ? duration(seconds) : ""}</span>;
}
