// The module that anywidget loads.
import type { AnyModel } from "@anywidget/types";
import { render } from "preact";
import { listClusters, serverHasRoutes } from "../data/server";
import { serverSource } from "../data/serverSource";
import { ignored, type Source, shared } from "../data/source";
import { installStyle } from "../ui/theme";
import { KernelSource } from "./kernelSource";
import { type Subject, WidgetView } from "./WidgetView";

/** The server is better where it knows the cluster: it answers while the kernel is busy. */
async function chooseSource(cluster: string, kernel: Source): Promise<Source> {
  if (!cluster || !serverHasRoutes()) return kernel;
  const listing = await listClusters().catch(ignored);
  return listing?.clusters.some(({ id }) => id === cluster) ? serverSource(cluster) : kernel;
}

export default () => {
  let source: Promise<Source>;
  return {
    // Listening starts here, because anywidget holds messages back only until this returns.
    initialize({ model }: { model: AnyModel }) {
      source = chooseSource((model.get("subject") as Subject).cluster, new KernelSource(model));
    },
    async render({ model, el }: { model: AnyModel; el: HTMLElement }) {
      installStyle();
      const [chosen, subject] = [await source, model.get("subject") as Subject];
      if (shared.drawsSweeps && subject.sweep && !(chosen instanceof KernelSource)) return;
      render(<WidgetView source={chosen} subject={subject} />, el);
      return () => render(null, el);
    },
  };
};
