"""Draws a simple chart with Pillow. Matplotlib would take longer than many a run of `filter`."""

import io
import math
from collections.abc import Sequence
from typing import NamedTuple

from PIL import Image, ImageDraw, ImageFont

BLUE, GREY, _ORANGE = "#3552d1", "#c9ccd4", "#c2500f"
_SIZE = 768, 480
_LEFT, _TOP, _RIGHT, _BOTTOM = 90, 40, 738, 420  # of the plot, in pixels


class Axis(NamedTuple):
    label: str
    low: float
    high: float
    is_log: bool = False

    def share(self, value: float) -> float:
        scale = math.log if self.is_log else float
        return (scale(value) - scale(self.low)) / (scale(self.high) - scale(self.low))

    def ticks(self) -> list[float]:
        """Return some round values within the axis."""
        if self.is_log and self.high > 8 * self.low:
            powers = range(math.floor(math.log10(self.low)), math.ceil(math.log10(self.high)) + 1)
            digits = (1, 2, 5) if len(powers) < 7 else (1,)
            found = [d * 10.0**power for power in powers[:: len(powers) // 10 + 1] for d in digits]
        else:
            unit = 10.0 ** math.floor(math.log10((width := self.high - self.low) / 8))
            step = next(d * unit for d in (1, 2, 5, 10) if d * unit >= width / 8)
            found = [(self.low // step + at) * step for at in range(10)]
        return [value for value in found if self.low <= value <= self.high]


class Chart:
    def __init__(self, across: Axis, up: Axis) -> None:
        self._across, self._up, self._image = across, up, Image.new("RGB", _SIZE, "white")
        self._pen, self._font = ImageDraw.Draw(self._image), ImageFont.load_default(14)
        self._marks = 0
        self._write((_LEFT + _RIGHT) / 2, _BOTTOM + 32, across.label, "mt")
        self._write(_LEFT, _TOP - 12, up.label, "ls")
        for value in across.ticks():
            x = self._x(value)
            self._pen.line((x, _BOTTOM, x, _BOTTOM + 5), "black")
            self._write(x, _BOTTOM + 9, f"{value:,.7g}", "mt")
        for value in up.ticks():
            self._pen.line((_LEFT - 5, self._y(value), _RIGHT, self._y(value)), "#e8e8ec")
            self._write(_LEFT - 9, self._y(value), f"{value:,.7g}", "rm")

    def bar(self, start: float, end: float, height: float, colour: str) -> None:
        if height:
            self._pen.rectangle((self._x(start), self._y(height), self._x(end), _BOTTOM), colour)

    def curve(self, across: Sequence[float], up: Sequence[float]) -> None:
        points = list(zip(map(self._x, across), map(self._y, up), strict=True))
        self._pen.line(points, BLUE, width=2)
        for x, y in points:
            self._pen.ellipse((x - 4, y - 4, x + 4, y + 4), BLUE)

    def mark(self, value: float, label: str) -> None:
        """Draw a vertical line, with its label towards the middle and below any earlier one."""
        x, side = self._x(value), 1 if self._across.share(value) < 0.5 else -1
        self._pen.line((x, _TOP, x, _BOTTOM), _ORANGE, width=2)
        self._write(
            x + 6 * side, _TOP + 4 + 18 * self._marks, label, "lt" if side > 0 else "rt", _ORANGE
        )
        self._marks += 1

    def to_png(self) -> bytes:
        self._pen.line((_LEFT, _TOP, _LEFT, _BOTTOM, _RIGHT, _BOTTOM), "black")
        self._image.save(picture := io.BytesIO(), "png", compress_level=1)
        return picture.getvalue()

    def _x(self, value: float) -> float:
        return _LEFT + (_RIGHT - _LEFT) * self._across.share(value)

    def _y(self, value: float) -> float:
        return _BOTTOM - (_BOTTOM - _TOP) * self._up.share(value)

    def _write(self, x: float, y: float, text: str, anchor: str, colour: str = "black") -> None:
        self._pen.text((x, y), text, colour, self._font, anchor)
