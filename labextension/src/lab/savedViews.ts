// Keeps a sweep's output true to the sweep, whatever has become of the kernel or the page.
import type { ICodeCellModel } from "@jupyterlab/cells";
import type { NotebookPanel } from "@jupyterlab/notebook";
import type { KernelMessage } from "@jupyterlab/services";
import type { SweepLink, SweepRow } from "../data/rows";
import { listClusters, request, serverHasRoutes, unwrap } from "../data/server";
import { serverSource } from "../data/serverSource";
import { follow, ignored, pause, requestId } from "../data/source";
import { STATES } from "../sweep/entries";
import type { Follower } from "./follower";
import { SWEEP_LINK } from "./sweepOutputs";

// A kernel that is there rewrites the output of a running sweep sooner than this.
const RUNNING_SECONDS = 35;
const REST_SECONDS = 1;

type Bundle = KernelMessage.IUpdateDisplayDataMsg["content"]["data"];

const linkIn = (data: object) => (data as Record<string, SweepLink | undefined>)[SWEEP_LINK];

function outputOf(data: Bundle) {
  return { output_type: "display_data", data, metadata: { ipyray_view: linkIn(data)?.view ?? "" } };
}

async function fetchBundle(cluster: string, sweep: string, view: string): Promise<Bundle> {
  const path = ["clusters", cluster, "sweeps", sweep, "static", view].map(encodeURIComponent);
  const response = await request(path.join("/"), { signal: AbortSignal.timeout(60_000) });
  return unwrap<{ result: Bundle }>(await response.json()).result;
}

class SavedViews {
  private readonly followed = new Map<string, () => void>();
  private readonly written = new Map<string, number>();
  private readonly fetching = new Set<string>();

  constructor(private readonly notebook: NotebookPanel) {}

  /** Follows the sweeps of those of the `running` clusters that an output is from. */
  track(running: string[]): void {
    const linked = new Set(this.places().map(({ link }) => link.cluster));
    const wanted = running.filter((cluster) => linked.has(cluster));
    for (const [cluster, release] of this.followed) {
      if (!wanted.includes(cluster) && this.followed.delete(cluster)) release();
    }
    for (const cluster of wanted.filter((cluster) => !this.followed.has(cluster))) {
      this.followed.set(
        cluster,
        follow(serverSource(cluster), "sweeps", () => this.check()),
      );
    }
    this.check();
  }

  write(data: Bundle): void {
    const view = linkIn(data)?.view;
    if (view) this.written.set(view, Date.now());
    for (const { outputs, index } of this.places().filter(({ link }) => link.view === view)) {
      if (outputs.get(index).data["text/html"] !== data["text/html"])
        outputs.set(index, outputOf(data));
    }
  }

  /** Gives a running sweep its output back, if the page was reloaded before that was saved. */
  async restore(): Promise<void> {
    const { context, sessionContext } = this.notebook;
    await Promise.all([context.ready, sessionContext.ready]);
    const kernel = sessionContext.session?.kernel?.id;
    for (const { id, kernels } of (await listClusters()).clusters) {
      const joined = kernels.find(({ jupyter_kernel }) => jupyter_kernel === kernel);
      if (!joined) continue;
      for (const { id: sweep, state, owner } of await sweepsOf(id)) {
        const cell = this.cells().find((cell) => cell.id === owner.cell_id);
        if (!cell || state !== "running" || owner.notebook !== joined.notebook) continue;
        const data = await fetchBundle(id, sweep, `ipyray-saved-${requestId()}`);
        const own = this.places().filter(({ outputs }) => outputs === cell.outputs);
        if (own.some(({ link }) => link.sweep === sweep)) continue;
        // What was saved may be the view of the cell's run before this one.
        const name = (run: string) => run.slice(0, run.lastIndexOf("-"));
        const earlier = own.find(({ link }) => name(link.sweep) === name(sweep));
        if (earlier) cell.outputs.set(earlier.index, outputOf(data));
        else cell.outputs.add(outputOf(data));
      }
    }
  }

  private check(): void {
    for (const { link } of this.places()) {
      if (!this.followed.has(link.cluster) || this.fetching.has(link.view)) continue;
      const sweeps = serverSource(link.cluster).store.rows("sweeps");
      const row = sweeps?.find(({ id }) => id === link.sweep);
      if (row && this.isDue(link, row)) void this.refresh(link);
    }
  }

  private isDue(link: SweepLink, row: SweepRow): boolean {
    if (link.state !== row.state) return true;
    if (STATES.every((state) => link.counts[state] === row.counts[state])) return false;
    if (!this.written.has(link.view)) this.written.set(link.view, Date.now());
    const age = Date.now() - (this.written.get(link.view) ?? 0);
    return row.state !== "running" || age > RUNNING_SECONDS * 1000;
  }

  private async refresh({ cluster, sweep, view }: SweepLink): Promise<void> {
    this.fetching.add(view);
    const data = await fetchBundle(cluster, sweep, view).catch(ignored);
    const found = data && linkIn(data)?.state;
    if (found) this.write(data);
    await pause(REST_SECONDS);
    this.fetching.delete(view);
    if (found) this.check();
  }

  private cells(): ICodeCellModel[] {
    const cells = this.notebook.isDisposed ? [] : [...(this.notebook.model?.cells ?? [])];
    return cells.filter(({ type }) => type === "code") as ICodeCellModel[];
  }

  private places() {
    return this.cells().flatMap(({ outputs }) =>
      Array.from({ length: outputs.length }, (_, index) => {
        const link = linkIn(outputs.get(index).data);
        return link ? [{ outputs, index, link }] : [];
      }).flat(),
    );
  }
}

function sweepsOf(cluster: string): Promise<readonly SweepRow[]> {
  const source = serverSource(cluster);
  return new Promise((resolve) => {
    const release = source.watch(["sweeps"]);
    const unsubscribe = source.store.subscribe(answer);
    function answer() {
      const rows = source.store.rows("sweeps");
      if (!rows && !source.store.problem) return;
      release();
      unsubscribe();
      resolve(rows ?? []);
    }
    answer();
  });
}

export function keepSavedViewsCurrent(notebook: NotebookPanel, follower: Follower): void {
  const views = new SavedViews(notebook);
  // JupyterLab forgets which output a display id belongs to when the page is reloaded.
  notebook.sessionContext.iopubMessage.connect((_, message) => {
    if (message.header.msg_type !== "update_display_data") return;
    const { data } = (message as KernelMessage.IUpdateDisplayDataMsg).content;
    if (linkIn(data)) views.write(data);
  });
  if (!serverHasRoutes()) return;
  const unsubscribe = follower.subscribe(() => {
    const alive = follower.listing?.clusters.filter(({ state }) => state !== "lost") ?? [];
    views.track(alive.map(({ id }) => id));
  });
  notebook.disposed.connect(() => {
    unsubscribe();
    views.track([]);
  });
  views.restore().catch(ignored);
}
