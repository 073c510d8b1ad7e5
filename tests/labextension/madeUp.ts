// Rows for the tests, and random choices that are the same in each run.
import type { SweepRow, TrialRow } from "../../labextension/src/data/rows";

export function trial(number: number, fields: Partial<TrialRow> = {}): TrialRow {
  return {
    number,
    group: number,
    state: "done",
    config: {},
    score: null,
    metrics: {},
    curve: [],
    reports: 1,
    started: 0,
    seconds: 2,
    error: "",
    ...fields,
  };
}

export function sweep(dimensions: string[] = [], fields: Partial<SweepRow> = {}): SweepRow {
  return {
    id: "s",
    name: "s",
    state: "running",
    detail: "",
    metric: "accuracy",
    mode: "max",
    dimensions: dimensions.map((name) => ({ name, scale: "linear" })),
    columns: [],
    metrics: [],
    total: 0,
    counts: {},
    best: null,
    seeds: 1,
    started: 0,
    seconds_left: null,
    importance: {},
    owner: { notebook: "", cell_id: "", cell_number: 0 },
    ...fields,
  };
}

export class Random {
  constructor(private state: number) {}

  share(): number {
    this.state = (Math.imul(this.state, 1664525) + 1013904223) >>> 0;
    return this.state / 2 ** 32;
  }

  below(limit: number): number {
    return Math.floor(this.share() * limit);
  }

  pick<Item>(items: readonly Item[]): Item {
    return items[this.below(items.length)] as Item;
  }

  list<Item>(longest: number, make: (index: number) => Item): Item[] {
    return Array.from({ length: this.below(longest + 1) }, (_, index) => make(index));
  }
}

/** Checks a property on 200 seeds, and names the one on which it fails. */
export function forSeeds(check: (random: Random) => void): void {
  for (let seed = 0; seed < 200; seed++) {
    try {
      check(new Random(Math.imul(seed, 0x9e3779b1)));
    } catch (cause) {
      throw new Error(`It fails with seed ${seed}`, { cause });
    }
  }
}
