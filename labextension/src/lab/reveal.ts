import type { JupyterFrontEnd } from "@jupyterlab/application";
import type { INotebookTracker, NotebookPanel } from "@jupyterlab/notebook";
import type { Owner } from "../data/rows";
import type { Listing } from "../data/server";
import { ignored } from "../data/source";

/** Opens the notebook that owns something, and makes its cell the active one. */
export async function reveal(
  app: JupyterFrontEnd,
  notebooks: INotebookTracker,
  server: Listing | undefined,
  owner: Owner,
): Promise<void> {
  const { root = "", user = "" } = server ?? {};
  // On JupyterHub, another user's notebook may have the path of one of this user's.
  const owning = / \(user (.+?)\)( \(\d+\))?$/.exec(owner.notebook)?.[1];
  if (owning && owning !== user) throw new Error(`That cell is in a notebook of ${owning}'s.`);
  const indexIn = ({ content }: NotebookPanel) =>
    content.widgets.findIndex(({ model }) => model.id === owner.cell_id);
  const prefix = root.endsWith("/") ? root : `${root}/`;
  const inside = root !== "" && owner.notebook.startsWith(prefix);
  // A second kernel of one notebook has the same path, followed by a mark of its own.
  const path = inside ? /^.*\.ipynb/.exec(owner.notebook.slice(prefix.length))?.[0] : undefined;
  // A copy of a notebook has the same cell ids, and a renamed one has another path.
  const holders = notebooks.filter((notebook) => indexIn(notebook) >= 0);
  let notebook = holders.find(({ context }) => context.path === path);
  const { contents } = app.serviceManager;
  if (!notebook && path && (await contents.get(path, { content: false }).catch(ignored))) {
    const opened: NotebookPanel | undefined = await app.commands.execute("docmanager:open", {
      path,
    });
    await opened?.context.ready;
    if (opened && indexIn(opened) >= 0) notebook = opened;
  }
  notebook ??= holders[0];
  if (!notebook) {
    throw new Error(`That cell is no longer in ${path ?? owner.notebook}, or the file has moved.`);
  }
  app.shell.activateById(notebook.id);
  await notebook.revealed;
  notebook.content.deselectAll();
  notebook.content.activeCellIndex = indexIn(notebook);
  await notebook.content.scrollToItem(indexIn(notebook), "start");
}
