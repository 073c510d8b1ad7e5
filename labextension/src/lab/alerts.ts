import { Notification } from "@jupyterlab/apputils";
import type { Asked } from "../cluster/Incidents";
import type { IncidentRow } from "../data/rows";
import { follow, type Source, shared } from "../data/source";
import { count } from "../ui/format";
import type { Follower } from "./follower";

// JupyterLab cuts a longer message short without saying so.
const MAX_CHARACTERS = 140;
const MAX_AT_ONCE = 3;
const SHOWN_MILLISECONDS = 15_000;

type Explain = (asked: Asked) => void;

/** Raises a notification when something dies on the cluster that the panel follows. */
export function raiseAlerts(follower: Follower, show: Explain): void {
  const loaded = Date.now() / 1000;
  // What has been announced, so that coming back to a cluster does not announce it again.
  const announced = new WeakMap<Source, Map<string, Announcement>>();
  const seenRunning = new Set<string>();
  let watched: Source | undefined;
  let stop = () => {};

  follower.subscribe(() => {
    const { source, cluster } = follower;
    // The panel may be on another cluster by the time that the button is pressed.
    const explain: Explain = (asked) => {
      if (cluster && follower.cluster?.id !== cluster.id) follower.pin(cluster.name);
      show(asked);
    };
    if (cluster?.state === "running") seenRunning.add(cluster.id);
    if (cluster?.state === "lost" && seenRunning.delete(cluster.id)) {
      Notification.error(
        cut(`Cluster ${cluster.name} was lost: ${cluster.cause}`),
        options(() => explain({ loss: true })),
      );
    }
    if (source === watched) return;
    stop();
    watched = source;
    if (!source) return;
    const check = () => {
      const incidents = source.store.rows("incidents");
      const since = loaded + source.store.now() - Date.now() / 1000;
      const recent = incidents?.filter(({ normal, time }) => !normal && time > since);
      if (recent) announced.set(source, announce(recent, announced.get(source), explain));
    };
    stop = follow(source, "incidents", check);
  });
}

interface Announcement {
  notification: string;
  gist: string;
}

function announce(
  incidents: IncidentRow[],
  before: Map<string, Announcement> | undefined,
  explain: Explain,
): Map<string, Announcement> {
  const after = new Map<string, Announcement>();
  const fresh = incidents.filter(({ id }) => !before?.has(id)).length;
  const burst = fresh > MAX_AT_ONCE;
  if (burst) notify(`${count(fresh, "new failure")} on the cluster.`, options(explain));
  for (const incident of incidents) {
    const earlier = before?.get(incident.id);
    const message = cut(incident.title.replaceAll("`", ""));
    const { actions, autoClose } = options(explain, incident);
    const gist = `${actions.length} ${message}`;
    let notification = earlier?.notification ?? "";
    if (!earlier && !burst) {
      notification = notify(message, { actions, autoClose });
    } else if (notification && earlier?.gist !== gist) {
      // The cause is often learnt a moment after the death, and the casualties later still.
      Notification.update({ id: notification, message, actions });
    }
    after.set(incident.id, { notification, gist });
  }
  return after;
}

const raised: string[] = [];

/** A crash loop must not bury the page, so each notification pushes an older one out. */
function notify(message: string, settings: ReturnType<typeof options>): string {
  const id = Notification.error(message, settings);
  raised.push(id);
  for (const old of raised.splice(0, raised.length - MAX_AT_ONCE)) Notification.dismiss(old);
  return id;
}

function cut(text: string): string {
  return text.length > MAX_CHARACTERS ? `${text.slice(0, MAX_CHARACTERS - 1)}…` : text;
}

function options(explain: Explain, incident?: IncidentRow) {
  const owner = incident?.casualties.find(({ owner }) => owner?.cell_id)?.owner;
  const goToCell = async () => {
    try {
      if (owner) await shared.reveal?.(owner);
    } catch (error) {
      Notification.warning((error as Error).message, { autoClose: SHOWN_MILLISECONDS });
    }
  };
  const actions: Notification.IAction[] = [
    ...(owner ? [{ label: "Go to cell", callback: goToCell }] : []),
    { label: "Explain", callback: () => explain({ incident: incident?.id }) },
  ];
  return { autoClose: SHOWN_MILLISECONDS, actions };
}
