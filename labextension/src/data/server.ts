// Requests to ipyray's routes on the Jupyter server. Widgets cannot import JupyterLab's
// ServerConnection, so this reads the same page settings and cookie.
import { Refusal, ROUTE_VERSION } from "./source";
import type { Problem } from "./store";

interface PageSettings {
  baseUrl?: string;
  token?: string;
  ipyrayRoute?: number;
}

export interface ListedCluster {
  id: string;
  name: string;
  state: "starting" | "running" | "not answering" | "lost";
  /** Why it was lost. */
  cause: string;
  local: boolean;
  kernels: { notebook: string; jupyter_kernel: string }[];
}

export interface Listing {
  /** The absolute path of the folder that the server serves. */
  root: string;
  clusters: ListedCluster[];
}

let settings: PageSettings | undefined;

function pageSettings(): PageSettings {
  settings ??= JSON.parse(document.getElementById("jupyter-config-data")?.textContent ?? "{}");
  return settings ?? {};
}

export function serverHasRoutes(): boolean {
  return pageSettings().ipyrayRoute === ROUTE_VERSION;
}

export async function request(path: string, init: RequestInit = {}): Promise<Response> {
  const { baseUrl = "/", token } = pageSettings();
  const xsrf = /(?:^|; )_xsrf=([^;]*)/.exec(document.cookie)?.[1];
  const headers = {
    "Content-Type": "application/json",
    ...(token && { Authorization: `token ${token}` }),
    ...(xsrf && { "X-XSRFToken": xsrf }),
  };
  let response: Response;
  try {
    response = await fetch(`${baseUrl}ipyray/${path}`, { ...init, headers });
  } catch {
    throw new Refusal("unreachable", "The Jupyter server is not answering.");
  }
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
  if (answer.problem) throw new Refusal(answer.problem.kind, answer.problem.message);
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

export async function listClusters(): Promise<Listing> {
  const response = await request("clusters", { signal: AbortSignal.timeout(20_000) });
  return unwrap(await response.json());
}
