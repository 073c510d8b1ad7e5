// `npm run lint` generates the types of rows and buttons from their definitions in Python.
import type * as protocol from "../../../build/protocol";

export type * from "../../../build/protocol";
export type Readings = Omit<protocol.SampleRow, "node" | "time" | "gpus">;
export type Setting = protocol.TrialRow["config"][string];
export type ButtonName = keyof protocol.Buttons;
export type Values<Name extends ButtonName> = protocol.Buttons[Name]["values"];
export type Result<Name extends ButtonName> = protocol.Buttons[Name]["result"];

export interface Tables {
  cluster: protocol.ClusterRow;
  nodes: protocol.NodeRow;
  samples: protocol.SampleRow;
  actors: protocol.ActorRow;
  incidents: protocol.IncidentRow;
  objects: protocol.ObjectRow;
  ray_objects: protocol.ObjectRow;
  jobs: protocol.JobRow;
  sweeps: protocol.SweepRow;
  [trials: `trials/${string}`]: protocol.TrialRow;
}
