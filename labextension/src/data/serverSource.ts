import type { ButtonName, Changes, Result, Values } from "./rows";
import { bokehFromServer, post, request, unwrap } from "./server";
import { ignored, pause, Refusal, requestId, type Source, shared } from "./source";
import { Store } from "./store";

const HOLD_SECONDS = 4;
const PACE_SECONDS = 0.2;
const RETRY_SECONDS = 2;
const DEADLINE_SECONDS = 60;
const MAX_IDLE_TABLES = 16;
const MAX_SOURCES = 16;

/** Long-polls one cluster through the Jupyter server, for every view on the page. */
class ServerSource implements Source {
  readonly store = new Store();
  readonly slowReason = "Waiting for the cluster to answer.";
  readonly bokehScript = bokehFromServer;
  private readonly watchers = new Map<string, number>();
  private readonly cursors = new Map<string, string>();
  private latest = "";
  private polling = false;
  private held: AbortController | undefined;

  constructor(private readonly path: string) {}

  watch(tables: readonly string[]): () => void {
    const added = tables.some((name) => !this.watchers.has(name));
    for (const name of tables) this.watchers.set(name, (this.watchers.get(name) ?? 0) + 1);
    if (added) this.held?.abort();
    if (!this.polling) void this.poll();
    return () => {
      for (const name of tables) {
        const left = (this.watchers.get(name) ?? 1) - 1;
        if (left) this.watchers.set(name, left);
        else this.watchers.delete(name);
      }
      const idle = [...this.cursors.keys()].filter((name) => !this.watchers.has(name));
      for (const name of idle.slice(0, -MAX_IDLE_TABLES)) {
        this.cursors.delete(name);
        this.store.forget(name);
      }
    };
  }

  act<Name extends ButtonName>(name: Name, values: Values<Name>): Promise<Result<Name>> {
    return post(`${this.path}/act`, { name, arguments: values, request: requestId() });
  }

  private async poll(): Promise<void> {
    this.polling = true;
    // Views that appear together share the first request.
    await pause(0);
    while (this.watchers.size) {
      try {
        await this.step();
      } catch (error) {
        ignored(error);
        const cutShort = new Refusal("unreachable", "The Jupyter server's answer was cut short.");
        this.store.fail(error instanceof Refusal ? error : cutShort);
        if (this.store.problem?.kind === "gone") break;
        await pause(RETRY_SECONDS);
      }
    }
    this.polling = false;
  }

  private async step(): Promise<void> {
    const names = [...this.watchers.keys()];
    const cursorOf = (name: string) => this.cursors.get(name) ?? "";
    const behind = names.find((name) => cursorOf(name) !== this.latest);
    if (behind === undefined) {
      this.held = new AbortController();
      const cursor = await this.fetch(names, this.latest, this.held.signal);
      if (cursor === undefined) return;
      this.latest = cursor;
      for (const name of names) this.cursors.set(name, cursor);
      await pause(PACE_SECONDS);
      return;
    }
    // A table that was not watched catches up alone, and then joins the others at their older
    // cursor: seeing a change twice is harmless.
    const since = cursorOf(behind);
    const group = names.filter((name) => cursorOf(name) === since);
    const cursor = await this.fetch(group, since);
    if (cursor !== undefined && group.length === names.length) this.latest = cursor;
    for (const name of group) this.cursors.set(name, this.latest);
  }

  /** With `cancel`, waits for a change, and gives undefined if cancelled before one came. */
  private async fetch(
    names: string[],
    since: string,
    cancel?: AbortSignal,
  ): Promise<string | undefined> {
    const wait = cancel && since ? HOLD_SECONDS : 0;
    const query = new URLSearchParams({ since, wait: String(wait) });
    for (const name of names) query.append("table", name);
    const deadline = AbortSignal.timeout(DEADLINE_SECONDS * 1000);
    const signal = cancel ? AbortSignal.any([cancel, deadline]) : deadline;
    let response: Response;
    try {
      response = await request(`${this.path}/changes?${query}`, { signal, cache: "no-store" });
    } catch (error) {
      if (cancel?.aborted) return undefined;
      throw error;
    } finally {
      this.held = undefined;
    }
    let cursor = since;
    for await (const line of lines(response)) {
      const page = unwrap<Changes>(JSON.parse(line));
      this.store.apply(page, names);
      cursor = page.cursor;
    }
    this.store.commit();
    return cursor;
  }
}

async function* lines(response: Response): AsyncGenerator<string> {
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  let rested = performance.now();
  while (reader) {
    const { value, done } = await reader.read();
    if (done) return;
    const parts = value.split("\n");
    parts[0] = rest + parts[0];
    rest = parts.pop() ?? "";
    for (const line of parts) {
      yield line;
      // Data that has already arrived would otherwise be parsed in one long task.
      if (performance.now() - rested > 15) {
        await pause(0);
        rested = performance.now();
      }
    }
  }
}

export function serverSource(cluster: string): Source {
  const source =
    shared.sources.get(cluster) ?? new ServerSource(`clusters/${encodeURIComponent(cluster)}`);
  shared.sources.delete(cluster);
  shared.sources.set(cluster, source);
  for (const old of [...shared.sources.keys()].slice(0, -MAX_SOURCES)) shared.sources.delete(old);
  return source;
}
