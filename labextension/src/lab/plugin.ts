// The JupyterLab extension: the side panel, its status-bar item and its notifications.
import {
  ILayoutRestorer,
  type JupyterFrontEnd,
  type JupyterFrontEndPlugin,
} from "@jupyterlab/application";
import { ICommandPalette } from "@jupyterlab/apputils";
import { INotebookTracker } from "@jupyterlab/notebook";
import { IRenderMimeRegistry } from "@jupyterlab/rendermime";
import { IStatusBar } from "@jupyterlab/statusbar";
import { LabIcon } from "@jupyterlab/ui-components";
import { Widget } from "@lumino/widgets";
import { h, render } from "preact";
import type { Asked } from "../cluster/Incidents";
import { shared } from "../data/source";
import { ignoreRepeatedPresses } from "../ui/gestures";
import { installStyle } from "../ui/theme";
import { raiseAlerts } from "./alerts";
import { followBackgroundJobs } from "./backgroundJobs";
import { Follower } from "./follower";
import { Panel } from "./Panel";
import { redrawWidgetsThatWereLate } from "./restoredWidgets";
import { reveal } from "./reveal";
import { StatusItem } from "./StatusItem";
import { keepSavedViewsCurrent } from "./savedViews";
import { drawSweepOutputs } from "./sweepOutputs";

const OPEN_COMMAND = "ipyray:open-panel";
const ICON = new LabIcon({
  name: "ipyray:cluster",
  svgstr: `<svg xmlns="http://www.w3.org/2000/svg" width="16" viewBox="0 0 24 24">
    <g class="jp-icon3" fill="#616161">
      <circle cx="5" cy="12" r="3.6"/><circle cx="19" cy="4.2" r="2.7"/>
      <circle cx="20.3" cy="12" r="2.7"/><circle cx="19" cy="19.8" r="2.7"/>
      <path d="M5 11.2h15v1.6H5zM4.6 11.3l14-7.8.8 1.4-14 7.8zM5.4 11.3l14 7.8-.8 1.4-14-7.8z"/>
    </g></svg>`,
});

class SidePanel extends Widget {
  private asked: Asked | undefined;

  constructor(private readonly follower: Follower) {
    super();
    this.id = "ipyray-panel";
    this.title.icon = ICON;
    this.title.caption = "Ray cluster";
    this.node.setAttribute("role", "region");
    this.node.setAttribute("aria-label", "Ray cluster");
  }

  explain(asked: Asked): void {
    this.asked = asked;
    this.draw();
  }

  protected onAfterShow(): void {
    this.follower.setPanelOpen(true);
    this.draw();
  }

  protected onAfterHide(): void {
    this.follower.setPanelOpen(false);
  }

  private draw(): void {
    render(h(Panel, { follower: this.follower, asked: this.asked }), this.node);
  }
}

function activate(
  app: JupyterFrontEnd,
  notebooks: INotebookTracker,
  renderers: IRenderMimeRegistry,
  restorer: ILayoutRestorer | null,
  statusBar: IStatusBar | null,
  palette: ICommandPalette | null,
): void {
  installStyle();
  ignoreRepeatedPresses();
  const follower = new Follower(notebooks);
  const panel = new SidePanel(follower);
  const open = () => app.shell.activateById(panel.id);
  app.shell.add(panel, "left", { rank: 250 });
  restorer?.add(panel, panel.id);
  app.commands.addCommand(OPEN_COMMAND, { label: "Show Ray Cluster Panel", execute: open });
  palette?.addItem({ command: OPEN_COMMAND, category: "ipyray" });

  shared.reveal = (owner) => reveal(app, notebooks, follower.listing, owner);
  drawSweepOutputs(renderers);
  notebooks.widgetAdded.connect((_, notebook) => {
    keepSavedViewsCurrent(notebook, follower);
    redrawWidgetsThatWereLate(notebook);
    followBackgroundJobs(notebook);
  });
  raiseAlerts(follower, (asked) => {
    open();
    panel.explain(asked);
  });

  const item = new Widget();
  render(h(StatusItem, { follower, onOpen: open }), item.node);
  statusBar?.registerStatusItem("ipyray:status", { item, align: "left", rank: 900 });
}

const plugin: JupyterFrontEndPlugin<void> = {
  id: "ipyray:panel",
  description: "Shows the Ray cluster of the active notebook.",
  autoStart: true,
  requires: [INotebookTracker, IRenderMimeRegistry],
  optional: [ILayoutRestorer, IStatusBar, ICommandPalette],
  activate,
};

export default plugin;
