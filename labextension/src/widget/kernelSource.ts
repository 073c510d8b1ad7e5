import type { AnyModel } from "@anywidget/types";
import type { ButtonName, Changes, Result, Values } from "../data/rows";
import { bokehFromServer, serverHasRoutes, unwrap } from "../data/server";
import { requestId, type Source, shared } from "../data/source";
import { type Problem, Store } from "../data/store";
import { loadBokeh } from "../plots/bokeh";

/** What ipyray/widgets/row_sender.py sends. */
type Message =
  | { kind: "changes"; tables: string[]; page: string; last: boolean }
  | { kind: "problem"; problem: Problem }
  | { kind: "answer"; ticket: string; result?: unknown; problem?: Problem }
  | { kind: "bokeh" };
type Answer = Extract<Message, { kind: "answer" }>;

// The kernel stops sending when it has not been asked for three times as long.
const RENEW_SECONDS = 10;

/** Rows over the widget's own channel, where the Jupyter server has no route to the cluster. */
export class KernelSource implements Source {
  readonly store = new Store();
  readonly slowReason =
    "Waiting for the kernel, which hears nothing while a cell runs. Interrupt the cell, or " +
    "install ipyray beside JupyterLab so that buttons go around the kernel.";
  private watchers = 0;
  private whole = false;
  private renewal: ReturnType<typeof setInterval> | undefined;
  private readonly tickets = new Map<string, (answer: Answer) => void>();
  private deliverBokeh: ((script: string) => void) | undefined;

  constructor(private readonly model: AnyModel) {
    model.on("msg:custom", (message, buffers) => this.receive(message, buffers));
  }

  /** The kernel knows which tables its view needs. */
  watch(): () => void {
    if (this.watchers++ === 0) {
      this.model.send({ kind: "watch", everything: !this.whole });
      const renew = () => this.model.send({ kind: "watch", everything: false });
      this.renewal = setInterval(renew, RENEW_SECONDS * 1000);
    }
    return () => {
      if (--this.watchers === 0) clearInterval(this.renewal);
    };
  }

  async act<Name extends ButtonName>(name: Name, values: Values<Name>): Promise<Result<Name>> {
    const ticket = requestId();
    const answer = new Promise<Answer>((resolve) => this.tickets.set(ticket, resolve));
    this.model.send({ kind: "act", ticket, name, arguments: values, request: ticket });
    return unwrap(await answer).result as Result<Name>;
  }

  bokehScript(): Promise<string> {
    if (serverHasRoutes()) return bokehFromServer();
    return new Promise((resolve) => {
      this.deliverBokeh = resolve;
      this.model.send({ kind: "bokeh" });
    });
  }

  private receive(message: Message, buffers: DataView[]): void {
    if (message.kind === "changes") {
      const page: Changes = JSON.parse(message.page);
      this.whole ||= page.reset;
      // After a reload, changes to rows that this page never had are of no use.
      if (!this.whole) return;
      this.store.apply(page, message.tables);
      if (message.last) this.store.commit();
    } else if (message.kind === "problem") {
      this.store.fail(message.problem);
    } else if (message.kind === "answer") {
      this.tickets.get(message.ticket)?.(message);
      this.tickets.delete(message.ticket);
    } else {
      const script = new TextDecoder().decode(buffers[0]);
      this.deliverBokeh?.(script);
      if (!shared.bokeh) void loadBokeh(async () => script);
    }
  }
}
