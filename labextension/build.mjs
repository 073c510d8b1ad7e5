// Builds the views twice from one source: as an anywidget module and as a JupyterLab extension.
import { execFileSync } from "node:child_process";
import { copyFileSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { build } from "esbuild";

const root = fileURLToPath(new URL("..", import.meta.url));
const modules = join(root, "node_modules");
const preactLicense = join(modules, "preact/LICENSE");
const common = { absWorkingDir: root, bundle: true, minify: true, target: "es2022" };

// The style sheet travels inside each script, so it is bundled first and then inlined as text.
const sheet = await build({
  ...common,
  entryPoints: ["labextension/src/style/index.css"],
  target: "chrome105",
  write: false,
});
const script = {
  ...common,
  format: "esm",
  banner: { js: `/*! Includes Preact.\n${readFileSync(preactLicense)}*/` },
  define: { STYLE_SHEET: JSON.stringify(sheet.outputFiles[0].text) },
};

await build({
  ...script,
  entryPoints: ["labextension/src/widget/index.tsx"],
  outfile: "kernel_ext/ipyray/widgets/static/widget.js",
});
await build({
  ...script,
  entryPoints: ["labextension/src/lab/plugin.ts"],
  outfile: "build/lab/plugin.js",
  // JupyterLab's builder minifies it, and must first see its comments.
  minify: false,
  external: ["@jupyterlab/*", "@lumino/*"],
});
execFileSync(
  process.execPath,
  [
    join(modules, "@jupyter/builder/lib/build-labextension.js"),
    "--core-package-file",
    join(modules, "@jupyterlab/core-meta/core.package.json"),
    root,
  ],
  { cwd: root, stdio: "inherit" },
);
// That builder drops the banner.
copyFileSync(preactLicense, join(root, "labextension/ipyray_lab/prebuilt/LICENSE-preact.txt"));
