import { useMemo } from "preact/hooks";
import type { JobRow } from "../data/rows";
import { Action, CellLink } from "../ui/Action";
import { number } from "../ui/format";
import { Grid, Text } from "../ui/Grid";
import { Meter } from "../ui/gauges";
import { useRows } from "../ui/hooks";
import { Empty } from "../ui/Notice";
import { notebookNames } from "../ui/owners";
import { State } from "../ui/State";
import { Age } from "./Actors";

export function isActive({ state }: JobRow): boolean {
  return state === "queued" || state === "running";
}

export function Jobs() {
  const jobs = useRows("jobs");
  const rows = useMemo(
    () =>
      jobs?.toSorted(
        (a, b) => Number(isActive(b)) - Number(isActive(a)) || b.submitted - a.submitted,
      ),
    [jobs],
  );
  if (!rows) return <Empty>Asking for the jobs…</Empty>;
  if (!rows.length) {
    return (
      <Empty>
        No jobs. <code>%%remote NAME --bg</code> starts one.
      </Empty>
    );
  }
  const notebooks = notebookNames(rows);
  const cell = (job: JobRow) => <Job key={job.id} job={job} notebooks={notebooks} />;
  return (
    <Grid
      label="Jobs"
      columns={[{ id: "job", title: "job", width: [0, 1], cell }]}
      rows={rows}
      rowKey={({ id }) => id}
      rowHeight={44}
      maxRows={5}
      headless
    />
  );
}

function Job({ job, notebooks }: { job: JobRow; notebooks: ReadonlyMap<string, string> }) {
  const name = job.name || "%%remote";
  const about = { target: `job ${name}`, values: { job: job.id } };
  return (
    <div class="ir-card">
      <div class="ir-line">
        <Text class="ir-name">{name}</Text>
        <State state={job.state} />
        <span class="ir-gap" />
        {isActive(job) && <Action {...about} label="Cancel" action="job.cancel" quiet />}
      </div>
      <div class="ir-line ir-dim">
        <CellLink owner={job.owner} notebooks={notebooks} />
        <Age since={job.submitted} until={job.ended} />
        {job.parts > 1 && (
          <>
            <Meter share={job.parts_ended / job.parts} />
            <span class="ir-whole">
              {number(job.parts_ended)} of {number(job.parts)}
            </span>
          </>
        )}
        <Text>{job.detail}</Text>
      </div>
    </div>
  );
}
