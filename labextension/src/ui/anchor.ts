import type { RefObject } from "preact";
import { useLayoutEffect } from "preact/hooks";

/**
 * Keeps the button or row under the pointer in its place while what is above it grows or shrinks,
 * by scrolling. Where there is no room to scroll, it adds some until the pointer leaves.
 */
export function useAnchoredToPointer(scroller: RefObject<HTMLElement>): void {
  useLayoutEffect(() => {
    const root = scroller.current;
    if (!root) return;
    let anchor: Element | null = null;
    let top = 0;
    let room = { above: 0, below: 0 };

    const makeRoom = (above: number, below: number) => {
      room = { above, below };
      root.style.setProperty("--ir-above", `${above}px`);
      root.style.setProperty("--ir-below", `${below}px`);
    };
    const measure = () => {
      top = anchor?.getBoundingClientRect().top ?? 0;
    };
    const aim = (event: Event) => {
      anchor = (event.target as Element).closest("button, input, [role=row]");
      measure();
    };
    const release = () => {
      anchor = null;
      makeRoom(0, 0);
    };
    const observer = new MutationObserver(() => {
      const moved = anchor?.isConnected ? anchor.getBoundingClientRect().top - top : 0;
      if (Math.abs(moved) < 1) return;
      const wanted = root.scrollTop + moved - room.above;
      makeRoom(Math.max(-wanted, 0), wanted > 0 ? root.clientHeight : room.below);
      root.scrollTop = Math.max(wanted, 0);
    });
    observer.observe(root, { childList: true, characterData: true, subtree: true });
    root.addEventListener("pointermove", aim);
    root.addEventListener("pointerleave", release);
    root.addEventListener("scroll", measure, true);
    return () => observer.disconnect();
  }, [scroller]);
}
