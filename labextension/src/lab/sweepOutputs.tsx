// A widget cannot be restored while its kernel is busy or after it has restarted, so the
// extension draws a sweep itself, from the link in the static view's output.
import type { IRenderMime, IRenderMimeRegistry } from "@jupyterlab/rendermime";
import { Panel, Widget } from "@lumino/widgets";
import { render } from "preact";
import type { SweepLink } from "../data/rows";
import { serverHasRoutes } from "../data/server";
import { serverSource } from "../data/serverSource";
import { shared } from "../data/source";
import { WidgetView } from "../widget/WidgetView";

/** As in ipyray/widgets/bundles.py. */
export const SWEEP_LINK = "application/vnd.ipyray.sweep+json";

class SweepOutput extends Panel implements IRenderMime.IRenderer {
  private readonly live = new Widget();
  private drawn = "";

  constructor(private readonly saved: IRenderMime.IRenderer) {
    super();
    this.addClass("ir-output");
    this.addWidget(this.live);
    this.addWidget(saved);
  }

  renderModel(model: IRenderMime.IMimeModel): Promise<void> {
    const { cluster, sweep, view } = model.data[SWEEP_LINK] as unknown as SweepLink;
    if (view !== this.drawn) {
      this.drawn = view;
      const subject = { cluster, sweep, sections: [], saved: view };
      render(
        <WidgetView key={view} source={serverSource(cluster)} subject={subject} />,
        this.live.node,
      );
    }
    return this.saved.renderModel(model);
  }

  dispose(): void {
    render(null, this.live.node);
    super.dispose();
  }
}

export function drawSweepOutputs(registry: IRenderMimeRegistry): void {
  if (!serverHasRoutes()) return;
  shared.drawsSweeps = true;
  const createRenderer = () => new SweepOutput(registry.createRenderer("text/html"));
  registry.addFactory({ safe: false, mimeTypes: [SWEEP_LINK], createRenderer }, 0);
}
