// Users' text never goes into a Bokeh model: it reads "$$...$$" as mathematics, and would fetch
// MathJax from the internet to draw it. Names are HTML beside the canvas.
import { pause } from "../data/source";
import type { Palette } from "../ui/theme";
import type { Bokeh, Model, PlotView } from "./bokeh";

export interface Line {
  /** The row that a click on this line selects. */
  key?: string;
  xs: number[];
  ys: number[];
  color: string;
  width: number;
  alpha: number;
  dashed?: boolean;
}

export interface Dot {
  key?: string;
  x: number;
  y: number;
  color: string;
  size: number;
}

export interface Band {
  xs: number[];
  lows: number[];
  highs: number[];
  color: string;
}

export interface Drawing {
  lines: Line[];
  dots: Dot[];
  bands: Band[];
}

export interface Axis {
  log?: boolean;
  /** Fixed ends. Without them the axis follows the data, and can be zoomed. */
  range?: [number, number];
  fromZero?: boolean;
  whole?: boolean;
  ticks?: number;
  /** Absent for an axis that is not drawn. */
  label?: (tick: number) => string;
}

export interface Layout {
  x: Axis;
  y: Axis;
  /** Pixels around the frame: top, right, bottom, left. */
  margins: [number, number, number, number];
}

const PICK_PIXELS = 10;

/** One Bokeh plot of lines, dots and bands. */
export class Figure {
  private drawing: Drawing = { lines: [], dots: [], bands: [] };
  private view: PlotView | undefined;
  private readonly sources: Record<keyof Drawing, Model>;
  private readonly plot: Model;

  constructor(
    private readonly bokeh: Bokeh,
    layout: Layout,
    private readonly colors: Palette,
  ) {
    const source = () => this.make("ColumnDataSource");
    this.sources = { bands: source(), lines: source(), dots: source() };
    this.draw(this.drawing);
    const [top, right, bottom, left] = layout.margins;
    const [x, y] = [this.axis(layout.x, 0), this.axis(layout.y, 1)];
    const zoom = layout.x.range ? [] : [this.make("BoxZoomTool")];
    this.plot = this.make("Plot", {
      sizing_mode: "stretch_both",
      toolbar: this.make("Toolbar", { tools: zoom }),
      toolbar_location: null,
      context_menu: null,
      title: null,
      background_fill_color: null,
      border_fill_color: null,
      outline_line_color: null,
      lod_threshold: null,
      min_border_top: top,
      min_border_right: right,
      min_border_bottom: bottom,
      min_border_left: left,
      x_range: x.range,
      y_range: y.range,
      x_scale: x.scale,
      y_scale: y.scale,
      below: x.drawn,
      left: y.drawn,
      center: y.grid,
      renderers: this.renderers(),
    });
  }

  /** Puts the plot in `element`, and returns the function that takes it away. */
  async mount(element: HTMLElement): Promise<() => void> {
    const document = new (this.bokeh.require("document").Document)();
    document.add_root(this.plot);
    await pause(0);
    const views = await this.bokeh.embed.add_document_standalone(document, element);
    this.view = views.get_one(this.plot);
    return () => {
      views.clear();
      this.bokeh.documents.splice(this.bokeh.documents.indexOf(document), 1);
    };
  }

  draw(drawing: Drawing): void {
    this.drawing = drawing;
    const { lines, dots, bands } = drawing;
    const fill = <Item>(name: keyof Drawing, items: Item[], fields: (keyof Item)[]) => {
      const data = fields.map((field) => [field, items.map((item) => item[field])]);
      this.sources[name].setv({ data: Object.fromEntries(data) });
    };
    const outlines = bands.map(({ xs, lows, highs, color }) => ({
      xs: xs.concat(xs.toReversed()),
      ys: lows.concat(highs.toReversed()),
      color,
    }));
    const dashes = lines.map((line) => ({ ...line, dash: line.dashed ? "dashed" : "solid" }));
    fill("bands", outlines, ["xs", "ys", "color"]);
    fill("lines", dashes, ["xs", "ys", "color", "width", "alpha", "dash"]);
    fill("dots", dots, ["x", "y", "color", "size"]);
  }

  resetZoom(): void {
    this.view?.reset();
  }

  /** The key of the line or dot nearest to a point in pixels. The topmost wins a tie. */
  pick(left: number, top: number): string | undefined {
    if (!this.view) return undefined;
    const { x_scale, y_scale } = this.view.frame;
    const dots = this.drawing.dots.map(({ key, x, y }) => ({ key, xs: [x], ys: [y] }));
    let nearest: string | undefined;
    let least = PICK_PIXELS;
    for (const { key, xs, ys } of [...this.drawing.lines, ...dots]) {
      if (key === undefined) continue;
      let previous: Point | undefined;
      for (const [index, x] of xs.entries()) {
        const point: Point = [x_scale.compute(x) - left, y_scale.compute(ys[index] ?? NaN) - top];
        const distance = distanceToSegment(previous ?? point, point);
        if (distance <= least) [nearest, least] = [key, distance];
        previous = point;
      }
    }
    return nearest;
  }

  private make(name: string, values: Record<string, unknown> = {}): Model {
    const Class = this.bokeh.Models[name];
    if (!Class) throw new Error(`This release of Bokeh has no ${name}`);
    return new Class(values);
  }

  private renderers(): Model[] {
    const layer = (source: Model, glyph: string, fields: Record<string, string>, fixed: object) => {
      const bound = Object.entries(fields).map(([name, field]) => [name, { field }]);
      return this.make("GlyphRenderer", {
        data_source: source,
        glyph: this.make(glyph, { ...Object.fromEntries(bound), ...fixed }),
      });
    };
    const { bands, lines, dots } = this.sources;
    const stroke = { line_color: "color", line_width: "width", line_alpha: "alpha" };
    const path = { xs: "xs", ys: "ys" };
    const unlined = { line_color: null };
    return [
      layer(bands, "Patches", { ...path, fill_color: "color" }, { ...unlined, fill_alpha: 0.2 }),
      layer(lines, "MultiLine", { ...path, ...stroke, line_dash: "dash" }, { line_join: "round" }),
      layer(dots, "Scatter", { x: "x", y: "y", fill_color: "color", size: "size" }, unlined),
    ];
  }

  private axis({ log, range: ends, fromZero, whole, ticks = 5, label }: Axis, dimension: number) {
    const range = ends
      ? this.make("Range1d", { start: ends[0], end: ends[1] })
      : this.make("DataRange1d", {
          range_padding: dimension ? 0.08 : 0.03,
          ...(fromZero && { start: 0 }),
        });
    const scale = this.make(log ? "LogScale" : "LinearScale");
    if (!label) return { range, scale, drawn: [], grid: [] };
    const ticker = this.make(log ? "LogTicker" : "BasicTicker", {
      desired_num_ticks: ticks,
      num_minor_ticks: 0,
      ...(whole && { min_interval: 1 }),
    });
    const formatter = Object.assign(this.make("BasicTickFormatter"), {
      doFormat: (values: number[]) => values.map(label),
    });
    const axis = this.make(log ? "LogAxis" : "LinearAxis", {
      ticker,
      formatter,
      axis_line_color: dimension ? null : this.colors.faint,
      major_tick_line_color: null,
      major_tick_out: 0,
      major_label_text_color: this.colors.text,
      major_label_text_font: getComputedStyle(document.body).fontFamily,
      major_label_text_font_size: "11px",
    });
    const grid = this.make("Grid", { dimension, ticker, grid_line_color: this.colors.rule });
    return { range, scale, drawn: [axis], grid: [grid] };
  }
}

type Point = [number, number];

/** From the origin. */
function distanceToSegment([ax, ay]: Point, [bx, by]: Point): number {
  const [dx, dy] = [bx - ax, by - ay];
  const along = Math.min(Math.max(-(ax * dx + ay * dy) / (dx * dx + dy * dy) || 0, 0), 1);
  return Math.hypot(ax + along * dx, ay + along * dy);
}
