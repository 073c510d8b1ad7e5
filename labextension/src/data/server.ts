// Requests to ipyray's routes on the Jupyter server. Widgets cannot import JupyterLab's
// ServerConnection, so this reads the same page settings and cookie.
import type { KernelRow } from "./rows";
import { ignored, Refusal, ROUTE_VERSION } from "./source";
import type { Problem } from "./store";

export interface ListedCluster {
  id: string;
  name: string;
  state: "starting" | "running" | "not answering" | "lost";
  /** Why it was lost. */
  cause: string;
  local: boolean;
  kernels: KernelRow[];
}

export interface Listing {
  /** The absolute path of the folder that the server serves. */
  root: string;
  /** On JupyterHub, the user whose server it is. */
  user: string;
  clusters: ListedCluster[];
  /** The cluster of the notebook that was asked about. `pending` until its kernel has moved. */
  chosen: { name: string; pending: boolean } | null;
}

/** A notebook, by its kernel's id and its path on the server. Either may be empty. */
export type Asker = { kernel: string; notebook: string };

const settings: { baseUrl?: string; token?: string; ipyrayRoute?: number } = JSON.parse(
  document.getElementById("jupyter-config-data")?.textContent ?? "{}",
);

export function serverHasRoutes(): boolean {
  return settings.ipyrayRoute === ROUTE_VERSION;
}

export async function request(path: string, init: RequestInit = {}): Promise<Response> {
  const { baseUrl = "/", token } = settings;
  const xsrf = /(?:^|; )_xsrf=([^;]*)/.exec(document.cookie)?.[1];
  const headers = {
    "Content-Type": "application/json",
    ...(token && { Authorization: `token ${token}` }),
    ...(xsrf && { "X-XSRFToken": xsrf }),
  };
  const response = await fetch(`${baseUrl}ipyray/${path}`, { ...init, headers }).catch(ignored);
  if (!response) throw new Refusal("unreachable", "The Jupyter server is not answering.");
  if (response.status === 401 || response.status === 403 || response.redirected) {
    throw new Refusal("signed out", "The Jupyter server refused your login.");
  }
  if (response.status === 400) throw new Refusal("refused", (await response.json()).message);
  if (!response.ok) {
    throw new Refusal("unreachable", `The Jupyter server answered with status ${response.status}.`);
  }
  return response;
}

/** A cluster that is lost or says no is an ordinary answer, with a `problem` in it. */
export function unwrap<Result>(answer: Result & { problem?: Problem }): Result {
  const { problem } = answer;
  if (problem) throw new Refusal(problem.kind, problem.message, problem.code);
  return answer;
}

export async function post<Result>(path: string, body: unknown, seconds = 60): Promise<Result> {
  const signal = AbortSignal.timeout(seconds * 1000);
  const response = await request(path, { method: "POST", body: JSON.stringify(body), signal });
  return unwrap<{ result: Result }>(await response.json()).result;
}

export async function bokehFromServer(): Promise<string> {
  return (await request("bokeh.js", { signal: AbortSignal.timeout(120_000) })).text();
}

export async function listClusters(asker?: Asker): Promise<Listing> {
  const path = `clusters?${new URLSearchParams(asker)}`;
  const response = await request(path, { signal: AbortSignal.timeout(20_000) });
  return unwrap(await response.json());
}

export async function explainLoss(cluster: string): Promise<string> {
  const path = `clusters/${encodeURIComponent(cluster)}/loss`;
  const response = await request(path, { signal: AbortSignal.timeout(20_000) });
  return unwrap<{ result: string }>(await response.json()).result;
}
