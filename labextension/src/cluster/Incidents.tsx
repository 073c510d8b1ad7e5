import { useEffect, useMemo, useRef, useState } from "preact/hooks";
import type { Casualty, IncidentRow } from "../data/rows";
import { CellLink } from "../ui/Action";
import { Button, Fold } from "../ui/Button";
import { clock, count, number } from "../ui/format";
import { Text } from "../ui/Grid";
import { useNow, useRows } from "../ui/hooks";
import { Icon } from "../ui/Icon";
import { Empty } from "../ui/Notice";
import { Prose } from "../ui/Prose";
import { useSteady } from "../ui/steady";
import { Explanation } from "./Explanation";

const PAGE = 6;
const MAX_CASUALTIES = 30;
const MAX_MARKS = 40;

/** A request to open an explanation: the newest, if it names none or one that has gone. */
export interface Asked {
  incident?: string;
  /** It is about the loss of the whole cluster, which is no incident. */
  loss?: boolean;
}

interface Span {
  from: number;
  until: number;
}

/** Deaths and restarts, one line for each root cause, newest first. */
export function Incidents({ asked }: { asked?: Asked }) {
  const incidents = useRows("incidents");
  const started = useRows("cluster")?.[0]?.started;
  const [unfolded, setUnfolded] = useState(false);
  const [faults, normal] = useMemo(() => {
    const newest = (incidents ?? []).toSorted((a, b) => b.time - a.time);
    return [newest.filter((row) => !row.normal), newest.filter((row) => row.normal)];
  }, [incidents]);
  const now = useNow(faults.length > 0);
  if (!incidents) return <Empty>Asking for the deaths…</Empty>;
  const span = { from: Math.min(started || now, faults.at(-1)?.time ?? now), until: now };
  const exits = normal.reduce((sum, { casualties }) => sum + Math.max(casualties.length, 1), 0);
  return (
    <div class="ir-incidents">
      {faults.length ? (
        <>
          <div class="ir-incident-head ir-dim">
            <span>deaths, by root cause</span>
            <span class="ir-span">
              <span>{clock(span.from)}</span>
              <span>now</span>
            </span>
          </div>
          <Listed incidents={faults} span={span} label="Deaths" asked={asked} />
        </>
      ) : (
        <Empty>Nothing has died unexpectedly.</Empty>
      )}
      {exits > 0 && (
        <Fold class="ir-fold" open={unfolded} onClick={() => setUnfolded(!unfolded)}>
          {count(exits, "normal exit")}
        </Fold>
      )}
      {unfolded && <Listed incidents={normal} span={span} label="Normal exits" />}
    </div>
  );
}

interface ListProps {
  incidents: IncidentRow[];
  span: Span;
  label: string;
  asked?: Asked;
}

function Listed({ incidents: newest, span, label, asked }: ListProps) {
  const { rows: incidents, pointer } = useSteady(newest, ({ id }) => id);
  const [limit, setLimit] = useState(PAGE);
  const [opened, setOpened] = useState<string | undefined>();
  const list = useRef<HTMLUListElement>(null);
  useEffect(() => {
    if (!asked) return;
    const found = incidents.findIndex(({ id }) => id === asked.incident);
    const index = Math.max(found, 0);
    setOpened(incidents[index]?.id);
    setLimit(Math.max(limit, index + 1));
    list.current?.children[index]?.scrollIntoView({ block: "center" });
  }, [asked]);
  return (
    <>
      <ul ref={list} aria-label={label} {...pointer}>
        {incidents.slice(0, limit).map((incident) => (
          <Incident
            key={incident.id}
            incident={incident}
            span={span}
            open={incident.id === opened}
            setOpen={(open) => setOpened(open ? incident.id : undefined)}
          />
        ))}
      </ul>
      {incidents.length > limit && (
        <Button class="ir-fold" icon="plus" onClick={() => setLimit(limit + 3 * PAGE)}>
          {number(incidents.length - limit)} earlier
        </Button>
      )}
    </>
  );
}

interface IncidentProps {
  incident: IncidentRow;
  span: Span;
  open: boolean;
  setOpen(open: boolean): void;
}

function Incident({ incident, span, open, setOpen }: IncidentProps) {
  const { title, time, casualties, normal, explanation } = incident;
  const counts = useMemo(() => countsOf(casualties), [casualties]);
  const owner = casualties.find(({ owner }) => owner)?.owner ?? null;
  return (
    <li class={normal ? "ir-incident ir-plain" : "ir-incident ir-bad"}>
      <div class="ir-summary">
        <Fold class="" open={open} onClick={() => setOpen(!open)}>
          <span>
            <Prose>{title}</Prose>
          </span>
        </Fold>
        <span class="ir-toll ir-dim">
          {clock(time)}
          {counts && ` · ${counts}`}
          {owner && " · "}
          <CellLink owner={owner} />
        </span>
        <Timeline incident={incident} span={span} />
      </div>
      {open && (
        <div class="ir-explanation">
          <Explanation text={explanation || title} />
          <ul class="ir-casualties">
            {casualties.slice(0, MAX_CASUALTIES).map((casualty, index) => (
              <li key={index}>
                <Icon name={casualty.restarted ? "again" : normal ? "stop" : "cross"} />
                <span class="ir-dim">{casualty.kind}</span>
                <Text class="ir-name">{casualty.name}</Text>
                {casualty.restarted && <span class="ir-dim">restarted</span>}
                <CellLink owner={casualty.owner} />
              </li>
            ))}
            {casualties.length > MAX_CASUALTIES && (
              <li class="ir-dim">and {number(casualties.length - MAX_CASUALTIES)} more</li>
            )}
          </ul>
        </div>
      )}
    </li>
  );
}

function Timeline({ incident, span: { from, until } }: { incident: IncidentRow; span: Span }) {
  // Marks that would land on one another are drawn once.
  const marks = new Map<number, boolean>();
  const events = incident.casualties.length
    ? incident.casualties
    : [{ ...incident, restarted: false }];
  for (const { time, restarted } of events) {
    const share = Math.min(Math.max((time - from) / (until - from) || 0, 0), 1);
    const slot = Math.round(share * MAX_MARKS);
    marks.set(slot, restarted && (marks.get(slot) ?? true));
  }
  return (
    <span class="ir-timeline" aria-hidden="true">
      {[...marks].map(([slot, restarted]) => (
        <span
          key={slot}
          class={restarted ? "ir-warn" : ""}
          style={{ left: `${(slot / MAX_MARKS) * 100}%` }}
        >
          <Icon name={restarted ? "again" : incident.normal ? "stop" : "cross"} />
        </span>
      ))}
    </span>
  );
}

/** "1 node, 2 actors, 1 restarted" */
function countsOf(casualties: readonly Casualty[]): string {
  const kinds = Map.groupBy(casualties, ({ kind }) => kind);
  const restarted = casualties.filter((casualty) => casualty.restarted).length;
  const parts = [...kinds].map(([kind, { length }]) => count(length, kind));
  return [...parts, ...(restarted ? [`${number(restarted)} restarted`] : [])].join(", ");
}
