import type { CodeCell } from "@jupyterlab/cells";
import type { NotebookPanel } from "@jupyterlab/notebook";
import type { KernelMessage } from "@jupyterlab/services";
import type { Panel, Widget } from "@lumino/widgets";

const WIDGET = "application/vnd.jupyter.widget-view+json";
const DEADLINE_PASSED_MS = 3000;

type Renderer = Widget & { renderModel(output: unknown): void };
type States = Record<string, { state?: { subject?: unknown } }>;

/**
 * After a reload, ipywidgets polls 2 s for a widget's model. If the model arrives between the last
 * poll and the deadline, as on a busy page, the output shows an error and is never drawn again.
 */
export function redrawWidgetsThatWereLate(notebook: NotebookPanel): void {
  notebook.sessionContext.iopubMessage.connect((_, message) => {
    if (message.header.msg_type !== "comm_msg") return;
    const { data } = (message as KernelMessage.ICommMsgMsg).content;
    if (data?.method !== "update_states") return;
    setTimeout(() => redraw(notebook, data.states as States), DEADLINE_PASSED_MS);
  });
}

function redraw(notebook: NotebookPanel, states: States): void {
  if (notebook.isDisposed) return;
  for (const cell of notebook.content.widgets) {
    const area = (cell as CodeCell).outputArea;
    area?.widgets.forEach((row, index) => {
      const output = area.model.get(index);
      const model = (output?.data[WIDGET] as { model_id?: string } | undefined)?.model_id;
      if (!model || !states[model]?.state?.subject) return;
      const renderer = (row as Panel).widgets?.at(-1) as Renderer | undefined;
      // ipywidgets marks the failure by nothing but this text.
      if (renderer?.node.textContent?.startsWith("Error displaying")) renderer.renderModel(output);
    });
  }
}
