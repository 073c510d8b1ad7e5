import type { Changes, Problem as Sent, Tables } from "./rows";

/** Why rows may be out of date: what a kernel or the server said, or why neither was heard. */
export interface Problem extends Omit<Sent, "kind"> {
  kind: Sent["kind"] | "unreachable" | "signed out";
}

/** The browser's copy of a gateway's tables. */
export class Store {
  problem: Problem | null = null;
  /** When the last answer came, by this browser's clock, in seconds. */
  heard = 0;
  private skew = 0;
  private readonly tables = new Map<string, Map<string, unknown>>();
  // A list keeps its identity until its table changes, so views can memoize on it.
  private readonly lists = new Map<string, readonly unknown[]>();
  private readonly touched = new Set<string>();
  private readonly listeners = new Set<(changed: ReadonlySet<string>) => void>();

  /** The rows of a table, or undefined before its first answer. */
  rows<Name extends keyof Tables>(name: Name): readonly Tables[Name][] | undefined {
    return this.lists.get(name) as Tables[Name][] | undefined;
  }

  /** The time on the cluster, whose clock may differ from this browser's. */
  now(): number {
    return Date.now() / 1000 + this.skew;
  }

  /** Takes in one page of an answer about `names`. Readers see it after `commit`. */
  apply(page: Changes, names: readonly string[]): void {
    this.skew = page.now - Date.now() / 1000;
    for (const name of names) {
      let table = this.tables.get(name);
      if (page.reset || !table) {
        table = new Map();
        this.tables.set(name, table);
        this.touched.add(name);
      }
      const { put = {}, drop = [] } = page.tables[name] ?? {};
      const entries = Object.entries(put);
      for (const key of drop) table.delete(key);
      for (const [key, row] of entries) table.set(key, row);
      if (drop.length || entries.length) this.touched.add(name);
    }
  }

  commit(): void {
    const changed = new Set(this.touched);
    this.touched.clear();
    for (const name of changed) this.lists.set(name, [...(this.tables.get(name)?.values() ?? [])]);
    this.heard = Date.now() / 1000;
    if (this.problem) changed.add("problem");
    this.problem = null;
    if (changed.size) this.announce(changed);
  }

  fail(problem: Problem): void {
    this.problem = problem;
    this.announce(new Set(["problem"]));
  }

  forget(name: string): void {
    this.tables.delete(name);
    this.lists.delete(name);
  }

  /** Calls `listener` with the names of the tables that changed, and "problem" if that did. */
  subscribe(listener: (changed: ReadonlySet<string>) => void): () => void {
    this.listeners.add(listener);
    return () => this.listeners.delete(listener);
  }

  private announce(changed: ReadonlySet<string>): void {
    for (const listener of [...this.listeners]) listener(changed);
  }
}
