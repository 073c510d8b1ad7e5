import { useLayoutEffect } from "preact/hooks";
import { useRedraw } from "../ui/hooks";
import type { Follower } from "./follower";

/** Redraws the caller whenever the follower has news. */
export function useFollower(follower: Follower): void {
  const redraw = useRedraw();
  useLayoutEffect(() => follower.subscribe(redraw), [follower, redraw]);
}
