import type { ButtonName, Owner, Result, Values } from "./rows";
import type { Problem, Store } from "./store";

/** Where a view's rows come from and its buttons go: the Jupyter server, or a kernel. */
export interface Source {
  readonly store: Store;
  /** What to tell the user when an answer is slow to come. */
  readonly slowReason: string;
  /** Keeps the tables current until the returned function is called. */
  watch(tables: readonly string[]): () => void;
  act<Name extends ButtonName>(name: Name, values: Values<Name>): Promise<Result<Name>>;
  /** The text of the installed bokeh.min.js. */
  bokehScript(): Promise<string>;
}

export class Refusal extends Error implements Problem {
  constructor(
    readonly kind: Problem["kind"],
    message: string,
    readonly code?: Problem["code"],
  ) {
    super(message);
  }
}

/** The shape of the server's routes and of `shared`. ipyray_lab announces the same number. */
export const ROUTE_VERSION = 1;

interface Shared {
  sources: Map<string, Source>;
  bokeh?: Promise<unknown>;
  /** Whether the JupyterLab extension draws the sweeps that the server can reach. */
  drawsSweeps?: boolean;
  ignoresRepeats?: boolean;
  /** Goes to a cell. Only the JupyterLab extension can, so it is absent elsewhere. */
  reveal?: (owner: Owner) => Promise<void>;
}

// Each widget loads its own copy of this code. They and the panel meet here, so that a page
// holds one request open for each cluster: browsers allow only six to one server.
const page = globalThis as unknown as Record<symbol, Shared | undefined>;
const key = Symbol.for(`ipyray.${ROUTE_VERSION}`);
page[key] ??= { sources: new Map() };
export const shared: Shared = page[key];

/** The id of one press, which then acts once even if a browser or a proxy sends it again. */
export function requestId(): string {
  // `crypto.randomUUID` is missing on a page that is served over plain HTTP.
  return crypto.getRandomValues(new Uint32Array(4)).join("-");
}

export function pause(seconds: number): Promise<void> {
  return new Promise((resolve) => setTimeout(resolve, seconds * 1000));
}

/** Keeps a table current, and calls `listener` at each change, until the result is called. */
export function follow(source: Source, table: string, listener: () => void): () => void {
  const unsubscribe = source.store.subscribe((changed) => changed.has(table) && listener());
  const release = source.watch([table]);
  return () => {
    unsubscribe();
    release();
  };
}

/** For a `catch` that goes on without the error. */
export function ignored(error: unknown): undefined {
  console.debug("ipyray ignored", error);
}
