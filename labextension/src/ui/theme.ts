import { useEffect, useState } from "preact/hooks";

/** The bundled style sheet; build.mjs fills it in. */
declare const STYLE_SHEET: string;

export function installStyle(): void {
  const installed = document.querySelectorAll("style[data-ipyray]");
  if ([...installed].some((style) => style.textContent === STYLE_SHEET)) return;
  const style = document.createElement("style");
  style.dataset.ipyray = "";
  style.textContent = STYLE_SHEET;
  document.head.append(style);
}

function isDark(): boolean {
  const { jpThemeLight, vscodeThemeKind } = document.body.dataset;
  return jpThemeLight === "false" || vscodeThemeKind === "vscode-dark";
}

export function useDark(): boolean {
  const [dark, setDark] = useState(isDark);
  useEffect(() => {
    const observer = new MutationObserver(() => setDark(isDark()));
    observer.observe(document.body, {
      attributeFilter: ["data-jp-theme-light", "data-vscode-theme-kind"],
    });
    return () => observer.disconnect();
  }, []);
  return dark;
}

/** A canvas cannot read style variables, so plots take their colours from here. */
const LIGHT = {
  text: "#616a75",
  rule: "#e9ecf0",
  faint: "#b4bcc6",
  running: "#0d9488",
  marked: "#f0650f",
  /** From the worst score to the best. */
  ramp: ["#bfd3ea", "#98bbe3", "#6a9fda", "#3f7fce", "#1f5cb8", "#123c8c"],
  series: ["#2a6fd0", "#0d9488", "#9356d6", "#c98a04", "#d6457f", "#5c7185"],
};
const DARK: Palette = {
  text: "#a2abb6",
  rule: "#2a2e34",
  faint: "#59626e",
  running: "#2dd4bf",
  marked: "#ff8a3d",
  ramp: ["#2f4562", "#365c8c", "#3f78bd", "#5598e6", "#83bbf8", "#c2e0ff"],
  series: ["#5ea3f7", "#2dd4bf", "#b98cf2", "#eab535", "#f47aa9", "#9db0c2"],
};
export type Palette = typeof LIGHT;

export function palette(dark: boolean): Palette {
  return dark ? DARK : LIGHT;
}
