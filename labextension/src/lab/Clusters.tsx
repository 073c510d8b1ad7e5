import { showErrorMessage } from "@jupyterlab/apputils";
import { useState } from "preact/hooks";
import { type ListedCluster, post } from "../data/server";
import { Refusal } from "../data/source";
import { Button } from "../ui/Button";
import { useFailure } from "../ui/failure";
import { count } from "../ui/format";
import { Text } from "../ui/Grid";
import { Notice } from "../ui/Notice";
import { State } from "../ui/State";
import { useSteady } from "../ui/steady";
import { confirmed } from "./dialogs";
import type { Follower } from "./follower";

// Longer than the server's own deadline, whose message says more.
const DEADLINE_SECONDS = 330;
const SSH_DEADLINE_SECONDS = 3630;

export function ClusterList({ follower }: { follower: Follower }) {
  const { rows, gone, pointer } = useSteady(follower.listing?.clusters ?? [], ({ id }) => id);
  return (
    <ul class="ir-clusters" {...pointer}>
      {rows.map((cluster) => (
        <li key={cluster.id} class="ir-line" inert={gone.has(cluster.id)}>
          <button
            type="button"
            class="ir-line"
            aria-pressed={cluster === follower.cluster}
            onClick={() => follower.pin(cluster.name)}
          >
            <Text class="ir-name">{cluster.name}</Text>
            <State state={cluster.state} />
            <span class="ir-gap" />
            <span class="ir-dim">{count(cluster.kernels.length, "notebook")}</span>
          </button>
          {follower.notebook && <Connect follower={follower} cluster={cluster} />}
        </li>
      ))}
    </ul>
  );
}

const pathOf = ({ id }: ListedCluster) => `clusters/${encodeURIComponent(id)}`;

function Connect({ follower, cluster }: { follower: Follower; cluster: ListedCluster }) {
  async function connect() {
    try {
      await post(`${pathOf(cluster)}/connect`, follower.asker);
      follower.pin("");
    } catch (error) {
      void showErrorMessage(`Not connected to ${cluster.name}`, (error as Error).message);
    }
    await follower.refresh();
  }

  const lost = cluster.state === "lost";
  if (lost || follower.own?.cluster === cluster) {
    return <span class="ir-connect ir-dim">{!lost && "in use"}</span>;
  }
  return (
    <Button
      class="ir-button ir-connect"
      title={`Run the next cells of ${follower.asker.notebook} on this cluster`}
      aria-label={`Connect to ${cluster.name}`}
      onClick={connect}
    >
      Connect
    </Button>
  );
}

export function StartForm({ follower }: { follower: Follower }) {
  const [wanted, setWanted] = useState(false);
  const [starting, setStarting] = useState("");
  const [failure, setFailure] = useFailure(() => follower.heard);
  const running = follower.listing?.clusters.some(({ state }) => state !== "lost");

  async function start(form: HTMLFormElement) {
    const fields = new FormData(form);
    const given = String(fields.get("name")).trim();
    const ssh = String(fields.get("ssh")).trim();
    const amount = (field: string) => (fields.get(field) ? Number(fields.get(field)) : null);
    const options = { name: given, ssh, nodes: amount("nodes"), cpus: amount("cpus") };
    setFailure(null);
    setStarting(given || ssh || "default");
    try {
      const seconds = ssh ? SSH_DEADLINE_SECONDS : DEADLINE_SECONDS;
      const name = await post<string>("clusters", { ...options, ...follower.asker }, seconds);
      await follower.refresh();
      // A notebook is followed to its new cluster, and on to any that it chooses later.
      follower.pin(follower.own?.cluster.name === name ? "" : name);
      setWanted(false);
    } catch (error) {
      setFailure(error);
    }
    setStarting("");
  }

  if (running && !wanted && !starting && !failure) {
    return (
      <Button class="ir-fold" icon="plus" onClick={() => setWanted(true)}>
        New cluster
      </Button>
    );
  }
  return (
    <form
      class="ir-start"
      aria-label="Start a cluster"
      onSubmit={(event) => {
        event.preventDefault();
        if (!starting) void start(event.currentTarget);
      }}
    >
      <label style={{ gridColumn: "1 / -1" }}>
        Hosts, through ssh
        <input class="ir-input" name="ssh" placeholder="this machine" spellcheck={false} />
      </label>
      <label>
        Name
        <input class="ir-input" name="name" placeholder="default" maxLength={80} />
      </label>
      <label>
        Nodes
        <input class="ir-input" name="nodes" type="number" min={1} placeholder="1" />
      </label>
      <label>
        CPUs each
        <input class="ir-input" name="cpus" type="number" min={1} placeholder="all" />
      </label>
      <Button type="submit" class="ir-button ir-primary" icon="play" aria-busy={starting !== ""}>
        {starting ? `Starting ${starting}…` : "Start cluster"}
      </Button>
      {failure && (
        <Notice tone="bad" onClose={() => setFailure(null)}>
          {failure}
        </Notice>
      )}
    </form>
  );
}

export function StopButton({ follower, cluster }: { follower: Follower; cluster: ListedCluster }) {
  const [stopping, setStopping] = useState(false);
  const lost = cluster.state === "lost";
  const label = lost ? "Clear" : cluster.local ? "Stop" : "Detach";

  async function stop() {
    const title = `${label} cluster ${cluster.name}?`;
    const consequence = cluster.local
      ? "Its jobs and actors end, and its kept values are lost. Sweeps can be resumed."
      : "Ray itself keeps running, because ipyray did not start it.";
    if (stopping || !(lost || (await confirmed(title, consequence, label)))) return;
    const ask = (force: boolean) =>
      post(`${pathOf(cluster)}/stop`, { force, ...follower.asker }, DEADLINE_SECONDS);
    setStopping(true);
    try {
      await ask(false).catch(async (error) => {
        if (!(error instanceof Refusal && error.code === "others_have_work")) throw error;
        const whose = error.message
          .replaceAll("`", "")
          .replaceAll(` ${follower.listing?.root}/`, " ");
        if (await confirmed(title, whose, `${label} anyway`)) await ask(true);
      });
    } catch (error) {
      void showErrorMessage(`Cluster ${cluster.name} did not stop`, (error as Error).message);
    }
    await follower.refresh();
    setStopping(false);
  }

  return (
    <Button
      icon="stop"
      aria-label={`${label} cluster ${cluster.name}`}
      aria-busy={stopping}
      onClick={stop}
    >
      {stopping ? "Stopping…" : label}
    </Button>
  );
}
