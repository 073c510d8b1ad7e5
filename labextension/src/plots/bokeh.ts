import { pause, shared } from "../data/source";

/** The little of BokehJS that the plots use. Its own types come only with its whole source. */
export interface Model {
  setv(values: Record<string, unknown>): void;
}

export interface Scale {
  compute(value: number): number;
}

export interface PlotView {
  frame: { x_scale: Scale; y_scale: Scale };
  reset(): void;
}

export interface Bokeh {
  Models: Record<string, new (values?: Record<string, unknown>) => Model>;
  documents: unknown[];
  embed: {
    add_document_standalone(
      document: unknown,
      element: HTMLElement,
    ): Promise<{ get_one(model: Model): PlotView; clear(): void }>;
  };
  logger: { set_level(level: string): void };
  require(name: "document"): { Document: new () => { add_root(model: Model): void } };
}

/** Loads BokehJS once for the page, apart from any `window.Bokeh` of the user's own plots. */
export function loadBokeh(fetchScript: () => Promise<string>): Promise<Bokeh> {
  shared.bokeh ??= evaluate(fetchScript).catch((error) => {
    shared.bokeh = undefined;
    throw error;
  });
  return shared.bokeh as Promise<Bokeh>;
}

async function evaluate(fetchScript: () => Promise<string>): Promise<Bokeh> {
  // The script attaches itself to `this`.
  const parts = ["export default (function () {", await fetchScript(), "\nreturn this.Bokeh })"];
  const url = URL.createObjectURL(new Blob(parts, { type: "text/javascript" }));
  try {
    const module = await import(/* webpackIgnore: true */ url);
    await pause(0);
    const bokeh: Bokeh = module.default.call({});
    bokeh.logger.set_level("error");
    return bokeh;
  } finally {
    URL.revokeObjectURL(url);
  }
}
