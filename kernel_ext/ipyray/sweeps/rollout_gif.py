"""An episode as a GIF of bounded size, whatever its environment can draw."""

import base64
import contextlib
import html
import io
import itertools
import os
import re
import warnings
from collections.abc import Iterator
from typing import Any

from ipyray_runtime.log import ignored

MOST_FRAMES = 250
_LONGEST_SIDE = 400
# Browsers slow down a GIF whose frames are shorter.
_SHORTEST_FRAME_MS = 20
_COLOURS = re.compile(r"\x1b\[[\d;]*m")


class EpisodeGif:
    """A long episode keeps every second frame, then every fourth, and so on."""

    def __init__(self, env: Any) -> None:
        self.remark = ""
        self._env = env
        self._frames: list[Any] = []
        self._stride = 1
        self._fps = env.metadata.get("render_fps") or 10
        modes = env.metadata.get("render_modes") or ()
        self._mode = next((mode for mode in ("rgb_array", "ansi") if mode in modes), None)
        # RLlib's own examples draw without declaring it. Any other mode would open a window.
        self._draws = bool(self._mode) or not modes

    def add_frame(self, step: int, *, last: bool = False) -> None:
        if not self._draws or (step % self._stride and not last):
            return
        try:
            with self._rendering():
                drawn = self._env.unwrapped.render()
            self._draws = drawn is not None
            self._frames += [_picture(drawn)] if self._draws else []
        except NotImplementedError:
            ignored()
            self._draws = False
        except Exception as error:
            self._draws = False
            self.remark = f"Its render() raised {type(error).__name__}: {error}"
        if len(self._frames) > MOST_FRAMES and not last:
            del self._frames[1::2]
            self._stride *= 2

    def encode(self, rewards: list[float]) -> bytes:
        if not self._frames:
            lack = self.remark or "The environment draws nothing"
            self.remark = f"{lack.rstrip('.')}. This is its return, step by step."
        first, *rest = self._frames or _return_chart(rewards)
        each = max(_SHORTEST_FRAME_MS, min(1000 * self._stride / self._fps, 250))
        durations = [each if self._frames else 60] * len(rest) + [1000]
        file = io.BytesIO()
        rest = [frame if frame.size == first.size else frame.resize(first.size) for frame in rest]
        first.save(file, "GIF", save_all=True, append_images=rest, duration=durations, loop=0)
        return file.getvalue()

    @staticmethod
    def bundle(gif: bytes, caption: str) -> dict[str, str]:
        source = f"data:image/gif;base64,{base64.b64encode(gif).decode()}"
        text = html.escape(caption)
        figure = f'<img src="{source}" alt="{text}"><div>{text}</div>'
        return {"text/html": figure, "text/plain": caption}

    @contextlib.contextmanager
    def _rendering(self) -> Iterator[None]:
        """The environment was made to train, and so with no `render_mode`."""
        inner = self._env.unwrapped
        earlier = getattr(inner, "render_mode", None)
        # pygame would greet, and look for a screen and a sound card.
        quiet = dict.fromkeys(("SDL_AUDIODRIVER", "SDL_VIDEODRIVER"), "dummy")
        quiet["PYGAME_HIDE_SUPPORT_PROMPT"] = "1"
        added = {name: value for name, value in quiet.items() if name not in os.environ}
        os.environ.update(added)
        inner.render_mode = self._mode or earlier
        try:
            with warnings.catch_warnings(action="ignore"):
                yield
        finally:
            inner.render_mode = earlier
            for name in added:
                del os.environ[name]


def _picture(drawn: Any) -> Any:
    import numpy as np
    from PIL import Image, ImageDraw, ImageFont

    if isinstance(drawn, str):
        text = _COLOURS.sub("", drawn).encode("latin-1", "replace").decode("latin-1")
        lines = text.splitlines()[:60] or [""]
        font = ImageFont.load_default_imagefont()  # of fixed width
        picture = Image.new("RGB", (6 * min(max(map(len, lines)), 200) + 8, 12 * len(lines) + 8))
        for row, line in enumerate(lines):
            ImageDraw.Draw(picture).text((4, 4 + 12 * row), line, font=font)
    else:
        pixels = np.asarray(drawn)
        if pixels.dtype.kind in "fb" and pixels.max() <= 1:
            pixels = pixels * 255
        picture = Image.fromarray(pixels.astype(np.uint8)).convert("RGB")
    # A grid of a few pixels is enlarged, and keeps its edges.
    factor = _LONGEST_SIDE // max(picture.size)
    if factor > 1:
        size = (picture.width * factor, picture.height * factor)
        picture = picture.resize(size, Image.Resampling.NEAREST)
    picture.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    return picture.quantize(64, Image.Quantize.FASTOCTREE)


def _return_chart(rewards: list[float]) -> list[Any]:
    from PIL import Image, ImageDraw

    width, height, margin, count = _LONGEST_SIDE, 160, 20, min(len(rewards), 40)
    totals = [0.0, *itertools.accumulate(rewards)]
    low, span = min(totals), (max(totals) - min(totals)) or 1.0
    points = [
        (
            margin + (width - 2 * margin) * step / len(rewards),
            height - margin - (height - 2 * margin) * (total - low) / span,
        )
        for step, total in enumerate(totals)
    ]
    frames = []
    for step in (len(rewards) * (i + 1) // count for i in range(count)):
        frames.append(Image.new("RGB", (width, height), "white"))
        pen = ImageDraw.Draw(frames[-1])
        pen.line(points[: step + 1], fill="#1f77b4", width=2)
        pen.text((margin, 3), f"step {step}, return {totals[step]:.4g}", fill="black")
    return frames
