import type { INotebookTracker, NotebookPanel } from "@jupyterlab/notebook";
import { useLayoutEffect } from "preact/hooks";
import { type ListedCluster, type Listing, listClusters, serverHasRoutes } from "../data/server";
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
  cluster: ListedCluster | undefined;
  source: Source | undefined;
  /** Whether `cluster` is the active notebook's own, and not only one to look at. */
  connected = false;
  private panelOpen = false;
  private pinned = "";
  // A notebook keeps its cluster in the panel when its kernel dies.
  private readonly lastCluster = new WeakMap<NotebookPanel, string>();
  private readonly listeners = new Set<() => void>();
  private asked = -Infinity;
  private asking: Promise<void> | undefined;
  private wanted = true;

  constructor(private readonly notebooks: INotebookTracker) {
    notebooks.currentChanged.connect(() => {
      this.pinned = "";
      this.wanted = true;
      this.choose();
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

  get kernelId(): string {
    return this.notebook?.sessionContext.session?.kernel?.id ?? "";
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
    const eager = this.panelOpen || this.wanted || (busy && !this.connected);
    const due = performance.now() - this.asked > (eager ? EAGER_SECONDS : IDLE_SECONDS) * 1000;
    if (due && !this.asking && !document.hidden) void this.refresh();
  }

  private async ask(): Promise<void> {
    this.wanted = false;
    try {
      if (!serverHasRoutes()) throw NO_ROUTES;
      this.listing = await listClusters();
      this.problem = null;
    } catch (error) {
      this.problem = error instanceof Refusal ? error : new Refusal("unreachable", String(error));
    }
    this.asked = performance.now();
    this.choose();
  }

  private choose(): void {
    const { notebook, kernelId } = this;
    const clusters = this.listing?.clusters ?? [];
    const named = (wanted: string | null | undefined) =>
      clusters.find(({ name }) => name === wanted);
    const joined = clusters.find(({ kernels }) =>
      kernels.some(({ jupyter_kernel }) => kernelId && jupyter_kernel === kernelId),
    );
    if (notebook && joined) this.lastCluster.set(notebook, joined.name);
    const own = joined ?? named(notebook && this.lastCluster.get(notebook));
    const running = clusters.filter(({ state }) => state !== "lost");
    const other = running.find(({ name }) => name === "default") ?? running[0] ?? clusters[0];
    this.cluster = named(this.pinned) ?? own ?? other;
    this.connected = joined !== undefined && this.cluster === joined;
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
