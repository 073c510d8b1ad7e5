// Never run: tsc fails if it accepts a line that is marked as an error.
import type { Source } from "../../../labextension/src/data/source";
import { Action } from "../../../labextension/src/ui/Action";

export async function onlyButtonsWithTheirArguments(source: Source) {
  const { output } = await source.act("trial.detail", { sweep: "a", trial: 1 });
  // @ts-expect-error: it is an action, but no button
  await source.act("node.kill", { node: "head" });
  // @ts-expect-error: a count is a number
  await source.act("sweep.add", { sweep: "a", count: "1" });
  // @ts-expect-error: a page sends no argument that has a default
  await source.act("actor.kill", { actor: "a", notebook: "b" });
  // @ts-expect-error: these are another button's values
  return <Action label={output} target="" action="job.cancel" values={{ sweep: "a" }} />;
}
