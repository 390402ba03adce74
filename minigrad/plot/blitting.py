"""Redraws the few artists that change over a saved background. Drawing a whole figure, with its
contours and its text, takes ten times as long."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from matplotlib.artist import Artist
from matplotlib.backend_bases import Event
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox, TransformedBbox


class Region(NamedTuple):
    """A rectangle of the figure, and the changing artists that lie within it."""

    box: TransformedBbox
    artists: list[Artist]


class Blitter:
    """Owns the animated artists of a figure, in regions that must not overlap."""

    def __init__(self, figure: Figure) -> None:
        self.figure = figure
        self.regions: list[Region] = []
        self._backgrounds: list[Any] = []  # of each region; empty if they are not valid
        figure.canvas.mpl_connect("draw_event", self._save_backgrounds)
        figure.canvas.mpl_connect("resize_event", self._discard_backgrounds)

    def add_region(self, box: Bbox, artists: Iterable[Artist]) -> int:
        """Animate `artists` within `box`, in fractions of the figure. Return the region's index."""
        self.regions.append(Region(TransformedBbox(box, self.figure.transFigure), list(artists)))
        for artist in self.regions[-1].artists:
            artist.set_animated(True)
        self._discard_backgrounds()
        return len(self.regions) - 1

    def redraw_regions(self, indices: list[int]) -> None:
        """Show the current state of the artists in the regions `indices`."""
        canvas: Any = self.figure.canvas
        if not self._backgrounds:
            return self.redraw_figure()
        for index in indices:
            canvas.restore_region(self._backgrounds[index])
            for artist in self.regions[index].artists:
                self.figure.draw_artist(artist)
        # A browser's canvas gets differences between frames, and drops those that arrive while it
        # is busy, which leaves stale pixels. Matplotlib has no public way to send a whole frame.
        if hasattr(canvas, "_force_full"):
            canvas._force_full = True
        canvas.blit(Bbox.union([self.regions[index].box for index in indices]))

    def redraw_figure(self) -> None:
        """Request a full draw, after a change to the background."""
        self._discard_backgrounds()
        self.figure.canvas.draw_idle()

    def _discard_backgrounds(self, _: Event | None = None) -> None:
        self._backgrounds = []

    def _save_backgrounds(self, event: Any) -> None:
        """A full draw has just omitted the animated artists, unless it was for `savefig`."""
        canvas: Any = self.figure.canvas
        if canvas.is_saving():
            return self._discard_backgrounds()
        if hasattr(canvas, "copy_from_bbox"):
            self._backgrounds = [canvas.copy_from_bbox(region.box) for region in self.regions]
        for region in self.regions:
            for artist in region.artists:
                artist.draw(event.renderer)
