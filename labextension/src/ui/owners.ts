import type { Owner } from "../data/rows";

/** By each notebook's path, the shortest end of it that no other of these notebooks has. */
export function notebookNames(rows: readonly { owner: Owner | null }[]): Map<string, string> {
  const paths = [...new Set(rows.flatMap(({ owner }) => owner?.notebook || []))];
  const end = (path: string, parts: number) => path.split("/").slice(-parts).join("/");
  return new Map(
    paths.map((path) => {
      let parts = 1;
      const clashes = (other: string) => other !== path && end(other, parts) === end(path, parts);
      while (paths.some(clashes)) parts++;
      return [path, end(path, parts)];
    }),
  );
}
