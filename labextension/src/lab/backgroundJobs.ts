// JupyterLab routes a cell's output only in the page that ran the cell. This routes a background
// job's in any later one. ipyray/cells/transcripts.py is the other half.
import type { CodeCell } from "@jupyterlab/cells";
import type { NotebookPanel } from "@jupyterlab/notebook";
import { listClusters, serverHasRoutes } from "../data/server";
import { ignored } from "../data/source";

const CATCH_UP = "application/vnd.ipyray.catch-up+json";
const NOT_FOLLOWED = "[as last seen; ipyray.get(NAME) follows the job again]";

type Outputs = CodeCell["model"]["outputs"];
type Output = Parameters<Outputs["add"]>[0];
type Marks = {
  ipyray_display?: string;
  ipyray_shown?: { job: string; number: number; ended: boolean };
};
type Content = { data?: Record<string, unknown>; metadata?: Marks; wait?: boolean };

interface Missed {
  job: string;
  cell: string;
  count: number;
  messages: [type: string, content: Content][];
}

export function followBackgroundJobs(notebook: NotebookPanel): void {
  const { sessionContext } = notebook;
  // By job, the id of its cell.
  const followed = new Map<string, string>();

  sessionContext.iopubMessage.connect((_, { header, metadata, content }) => {
    const cell = idleCell(notebook, followed.get(metadata.ipyray_job as string));
    if (cell) apply(cell.model.outputs, header.msg_type, content as Content);
  });
  sessionContext.statusChanged.connect((_, status) => {
    if (["restarting", "autorestarting", "dead"].includes(status)) markStale(notebook, () => true);
  });

  async function catchUp() {
    await Promise.all([notebook.context.ready, sessionContext.ready]);
    const kernel = sessionContext.session?.kernel;
    const lines = statusLines(notebook);
    if (!kernel || !(lines.some(({ ended }) => !ended) || (await isOnCluster(kernel.id)))) return;
    if ((await kernel.info).language_info.name !== "python") return;
    const shown = Object.fromEntries(lines.map(({ job, number }) => [job, number]));
    // In a kernel that has not loaded ipyray this fails, and shows nothing.
    const module = "__import__('sys').modules['ipyray.cells.transcripts']";
    const user_expressions = { jobs: `${module}.catch_up(${JSON.stringify(shown)})` };
    const request = kernel.requestExecute({ code: "", silent: true, user_expressions });
    request.onIOPub = ({ content }) => {
      const answer = (content as Content).data?.[CATCH_UP] as { jobs: Missed[] } | undefined;
      if (!answer) return;
      fillIn(notebook, answer.jobs, shown);
      for (const { job, cell } of answer.jobs) followed.set(job, cell);
    };
    await request.done;
    markStale(notebook, (job) => job in shown && !followed.has(job));
  }
  catchUp().catch(ignored);
}

async function isOnCluster(kernel: string): Promise<boolean> {
  const clusters = serverHasRoutes() ? (await listClusters()).clusters : [];
  return clusters.some(({ kernels }) => kernels.some((row) => row.jupyter_kernel === kernel));
}

/** The code cell with this id, unless this page has run it: JupyterLab then routes its output. */
function idleCell(notebook: NotebookPanel, id: string | undefined): CodeCell | undefined {
  const cell = id && notebook.content.widgets.find(({ model }) => model.id === id);
  const area = cell && (cell as CodeCell).outputArea;
  return area && !area.future ? (cell as CodeCell) : undefined;
}

function fillIn(notebook: NotebookPanel, jobs: Missed[], shown: Record<string, number>): void {
  const current = new Set(jobs.filter(({ job }) => job in shown).map(({ cell }) => cell));
  for (const { cell, count, messages } of jobs) {
    const model = idleCell(notebook, cell)?.model;
    if (!model) continue;
    if (!current.has(cell)) {
      // The notebook was last saved before this run of the cell.
      model.outputs.clear();
      model.executionCount = count;
      current.add(cell);
    }
    for (const [type, content] of messages) apply(model.outputs, type, content);
  }
}

function apply(outputs: Outputs, type: string, content: Content): void {
  const { data, metadata } = content;
  const display = { output_type: "display_data", data, metadata } as Output;
  if (type === "clear_output") outputs.clear(content.wait);
  else if (type === "stream") outputs.add({ output_type: type, ...content } as Output);
  else if (type === "display_data") outputs.add(display);
  else {
    const updated = marksOf(outputs).flatMap((marks, index) =>
      marks.ipyray_display === metadata?.ipyray_display ? index : [],
    );
    for (const index of updated) outputs.set(index, display);
    // Its first form may be among the omitted messages.
    if (!updated.length && metadata?.ipyray_shown) outputs.add(display);
  }
}

function marksOf(outputs: Outputs): Marks[] {
  return Array.from({ length: outputs.length }, (_, index) => outputs.get(index).metadata as Marks);
}

function statusLines(notebook: NotebookPanel) {
  return notebook.content.widgets.flatMap((cell) => {
    const { outputs } = (cell as CodeCell).model;
    return (outputs ? marksOf(outputs) : []).flatMap(({ ipyray_shown }, index) =>
      ipyray_shown ? { ...ipyray_shown, outputs, index } : [],
    );
  });
}

/** A line that no kernel will update must not go on saying "running". */
function markStale(notebook: NotebookPanel, isLeft: (job: string) => boolean): void {
  for (const { job, ended, outputs, index } of statusLines(notebook)) {
    if (ended || !isLeft(job)) continue;
    const data = { "text/plain": `${outputs.get(index).data["text/plain"]} ${NOT_FOLLOWED}` };
    outputs.set(index, { output_type: "display_data", data, metadata: {} });
  }
}
