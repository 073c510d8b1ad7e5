import type { ICodeCellModel } from "@jupyterlab/cells";
import type { NotebookPanel } from "@jupyterlab/notebook";
import type { KernelMessage } from "@jupyterlab/services";

type Marked = { ipyray_view?: string } | undefined;

/**
 * JupyterLab forgets which output a display id belongs to when the page is reloaded. Without
 * this, a sweep that ended after a reload would be saved as it was before.
 */
export function keepSavedViewsCurrent(notebook: NotebookPanel): void {
  notebook.sessionContext.iopubMessage.connect((_, message) => {
    if (message.header.msg_type !== "update_display_data") return;
    const { data, metadata } = (message as KernelMessage.IUpdateDisplayDataMsg).content;
    const view = (metadata as Marked)?.ipyray_view;
    if (!view) return;
    for (const cell of notebook.model?.cells ?? []) {
      if (cell.type !== "code") continue;
      const { outputs } = cell as ICodeCellModel;
      for (let index = 0; index < outputs.length; index++) {
        const output = outputs.get(index);
        if ((output.metadata as Marked)?.ipyray_view !== view) continue;
        if (output.data["text/html"] === data["text/html"]) continue;
        outputs.set(index, { output_type: "display_data", data, metadata });
      }
    }
  });
}
