"""Frames into a video file, one at a time, so that memory does not grow with the video's length."""

import contextlib
import itertools
import subprocess
from collections.abc import Iterator
from pathlib import Path

from PIL import GifImagePlugin, Image, ImageChops

from surefoot.errors import ConfigError, require
from surefoot.insight.outputs import Output

SUFFIXES = (".mp4", ".gif")

_LEAST_HUNDREDTHS = 2  # browsers show a briefer frame of a GIF for a tenth of a second
_MOST_HUNDREDTHS = 2**16 - 1


def write_video(output: Output, frames: Iterator[Image.Image], fps: float) -> None:
    """Write frames of equal size, of which there is at least one."""
    encode = _write_mp4 if output.suffix == ".mp4" else _write_gif
    with output.draft() as path:
        encode(path, frames, fps, output.mark)


def _find_ffmpeg() -> str:
    try:
        return require("imageio_ffmpeg", "video").get_ffmpeg_exe()
    except RuntimeError as error:
        raise ConfigError("There is no ffmpeg on this system. Install it, or write a .gif file.") from error


def _write_mp4(path: Path, frames: Iterator[Image.Image], fps: float, comment: str) -> None:
    """H.264 as every player takes it. imageio-ffmpeg's own writer does not look at how ffmpeg ended."""
    program, first, log = _find_ffmpeg(), next(frames), path.with_suffix(".log")
    source = f"-v error -f rawvideo -pix_fmt rgb24 -s {first.width}x{first.height} -r {fps} -i -"
    encoding = "-vf pad=ceil(iw/2)*2:ceil(ih/2)*2 -c:v libx264 -preset veryfast -pix_fmt yuv420p -movflags +faststart"
    command = [program, *source.split(), *encoding.split(), "-metadata", f"comment={comment}", f"file:{path}"]
    with (
        log.open("wb") as errors,
        contextlib.suppress(BrokenPipeError),  # ffmpeg has ended early, and its log says why
        subprocess.Popen(command, stdin=subprocess.PIPE, stderr=errors) as ffmpeg,
    ):
        assert ffmpeg.stdin is not None
        for frame in itertools.chain([first], frames):
            ffmpeg.stdin.write(frame.tobytes())
    if ffmpeg.wait():
        raise OSError(f"ffmpeg ended with code {ffmpeg.returncode}: {log.read_text(errors='replace').strip()[-300:]}")


def _write_gif(path: Path, frames: Iterator[Image.Image], fps: float, comment: str) -> None:
    """Each frame holds only the rectangle that changed. Pillow's `save_all` would keep every frame until the end."""
    with path.open("wb") as file:
        shown: Image.Image | None = None
        for frame, hundredths in _timed(frames, fps):
            if shown is None:
                header, _ = GifImagePlugin.getheader(Image.new("P", frame.size), info={"loop": 0, "comment": comment})
                file.writelines(header)
                box = (0, 0, *frame.size)
            else:
                box = ImageChops.difference(frame, shown).getbbox() or (0, 0, 1, 1)
            patch, shown = frame.crop(box), frame
            exact = patch.getcolors(256) is not None
            patch = patch.quantize(method=Image.Quantize.MAXCOVERAGE if exact else Image.Quantize.FASTOCTREE)
            parts = GifImagePlugin.getdata(
                patch, box[:2], duration=10 * hundredths, disposal=1, include_color_table=True
            )
            file.writelines(parts)
            parts.clear()  # the list is in a cycle of references, and would wait for the garbage collector
        file.write(b";")


def _timed(frames: Iterator[Image.Image], fps: float) -> Iterator[tuple[Image.Image, int]]:
    """The frames that a GIF has time for, each with its hundredths of a second, so that it keeps the true pace."""
    elapsed = 0
    for count, frame in enumerate(frames, 1):
        hundredths = round(100 * count / fps) - elapsed
        if hundredths >= _LEAST_HUNDREDTHS or count == 1:
            hundredths = max(hundredths, _LEAST_HUNDREDTHS)
            elapsed += hundredths
            yield frame, min(hundredths, _MOST_HUNDREDTHS)
