import { Dialog } from "@jupyterlab/apputils";
import { Widget } from "@lumino/widgets";

/** Asks before something that cannot be undone. Enter alone cancels. */
export async function confirmed(title: string, text: string, label: string): Promise<boolean> {
  const body = new Widget();
  body.addClass("ir-question");
  body.node.textContent = text;
  const buttons = [Dialog.cancelButton(), Dialog.warnButton({ label })];
  const dialog = new Dialog({ title, body, buttons, defaultButton: 0 });
  dialog.addClass("ir-dialog");
  return (await dialog.launch()).button.accept;
}
