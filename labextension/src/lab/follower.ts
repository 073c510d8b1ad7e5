import type { INotebookTracker, NotebookPanel } from "@jupyterlab/notebook";
import { useLayoutEffect } from "preact/hooks";
import {
  type Asker,
  type ListedCluster,
  type Listing,
  listClusters,
  serverHasRoutes,
} from "../data/server";
import { serverSource } from "../data/serverSource";
import { Refusal, type Source } from "../data/source";
import type { Problem } from "../data/store";
import { useRedraw } from "../ui/hooks";

const EAGER_SECONDS = 2;
const IDLE_SECONDS = 20;
const NO_ROUTES = new Refusal(
  "unreachable",
  "This Jupyter server was started without ipyray's extension. Restart the server.",
);

/** Keeps the list of clusters, and works out which one the panel shows. */
export class Follower {
  listing: Listing | undefined;
  problem: Problem | null = null;
  /** When the server last answered, in seconds. */
  heard = 0;
  cluster: ListedCluster | undefined;
  source: Source | undefined;
  /** The cluster that the active notebook is on, or moves to with its next cell. */
  own: { cluster: ListedCluster; joined: boolean } | undefined;
  private panelOpen = false;
  private pinned = "";
  private readonly chosen = new WeakMap<NotebookPanel, Listing["chosen"]>();
  private readonly listeners = new Set<() => void>();
  private asked = -Infinity;
  private asking: Promise<void> | undefined;
  private wanted = true;

  constructor(private readonly notebooks: INotebookTracker) {
    notebooks.currentChanged.connect(() => {
      this.pinned = "";
      this.choose();
      void this.refresh();
    });
    notebooks.widgetAdded.connect((_, notebook) => {
      notebook.sessionContext.statusChanged.connect(() => {
        this.wanted = true;
      });
    });
    setInterval(() => this.tick(), 500);
  }

  get notebook(): NotebookPanel | null {
    return this.notebooks.currentWidget;
  }

  get asker(): Asker {
    const { notebook } = this;
    const kernel = notebook?.sessionContext.session?.kernel?.id ?? "";
    return { kernel, notebook: notebook?.context.path ?? "" };
  }

  subscribe(listener: () => void): () => void {
    this.listeners.add(listener);
    return () => this.listeners.delete(listener);
  }

  /** Shows a cluster by name, until another notebook becomes the active one. */
  pin(name: string): void {
    this.pinned = name;
    this.choose();
  }

  setPanelOpen(open: boolean): void {
    this.panelOpen = open;
    if (open && !this.asking) void this.refresh();
  }

  async refresh(): Promise<void> {
    // An answer that is already on its way may be from before the change that the caller made.
    while (this.asking) await this.asking;
    this.asking = this.ask().finally(() => {
      this.asking = undefined;
    });
    await this.asking;
  }

  private tick(): void {
    const busy = this.notebook?.sessionContext.session?.kernel?.status === "busy";
    const eager = this.panelOpen || this.wanted || (busy && !this.own?.joined);
    const due = performance.now() - this.asked > (eager ? EAGER_SECONDS : IDLE_SECONDS) * 1000;
    if (due && !this.asking && !document.hidden) void this.refresh();
  }

  private async ask(): Promise<void> {
    this.wanted = false;
    try {
      if (!serverHasRoutes()) throw NO_ROUTES;
      const { notebook, asker } = this;
      this.listing = await listClusters(asker);
      if (notebook) this.chosen.set(notebook, this.listing.chosen);
      this.problem = null;
      this.heard = Date.now() / 1000;
    } catch (error) {
      this.problem = error instanceof Refusal ? error : new Refusal("unreachable", String(error));
    }
    this.asked = performance.now();
    this.choose();
  }

  private choose(): void {
    const { notebook, asker } = this;
    const clusters = this.listing?.clusters ?? [];
    const named = (wanted: string | undefined) => clusters.find(({ name }) => name === wanted);
    const hasKernel = ({ kernels }: ListedCluster) =>
      kernels.some(({ jupyter_kernel }) => asker.kernel && jupyter_kernel === asker.kernel);
    const choice = notebook && this.chosen.get(notebook);
    const chosen = named(choice?.name);
    const next = choice?.pending ? chosen : undefined;
    const current = chosen && chosen.state !== "lost" && (next || hasKernel(chosen));
    const own = current ? chosen : clusters.find(hasKernel);
    this.own = own && { cluster: own, joined: hasKernel(own) };
    const running = clusters.filter(({ state }) => state !== "lost");
    const other = running.find(({ name }) => name === "default") ?? running[0] ?? clusters[0];
    this.cluster = named(this.pinned) ?? next ?? own ?? chosen ?? other;
    const ready = this.cluster?.state === "starting" ? undefined : this.cluster;
    this.source = ready && serverSource(ready.id);
    for (const listener of [...this.listeners]) listener();
  }
}

/** Redraws the caller whenever the follower has news. */
export function useFollower(follower: Follower): void {
  const redraw = useRedraw();
  useLayoutEffect(() => follower.subscribe(redraw), [follower, redraw]);
}
