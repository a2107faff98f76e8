"""`polarcam process`: every frame of a clip, one at a time."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from tqdm import tqdm

from polarcam.capture.clip import Clip
from polarcam.core.errors import DamagedFrameError, InputError
from polarcam.pipeline.exports import chosen_outputs, earlier_results, folder_writer, video_writer
from polarcam.pipeline.reconstruction import Options, Reconstructor


def process(
    clip: Clip, out: Path, options: Options, *, form: str, outputs: Sequence[str] | None, part: slice, force: bool
) -> int:
    """Returns the number of frames written. Raises at the end if a frame was damaged."""
    names, indices = chosen_outputs(form, outputs), range(len(clip))[part]
    if not indices:
        raise InputError(f"{clip.path} has {len(clip)} frames, and none of them is chosen. Check --frames.")
    replaced = earlier_results(out, form)
    if {path.resolve() for path in replaced} & {path.resolve() for path in clip.files}:
        raise InputError(f"Writing to {out} would replace the input. Choose another place.")
    if replaced and not force:
        raise InputError(f"{replaced[0]} exists. Choose another place, or pass --force to replace it.")

    damaged: list[int] = []
    write, count = None, 0
    with ExitStack() as resources:
        reconstructor = resources.enter_context(closing(Reconstructor(options)))
        progress = resources.enter_context(
            tqdm(total=(len(indices) - 1) * options.interpolate + 1, unit="frame", mininterval=0.5)
        )
        for raw in clip.readable(indices, damaged):
            for frame in reconstructor.push(raw):
                if write is None:  # earlier results stay until there is something to put in their place
                    (out.parent if form == "mp4" else out).mkdir(parents=True, exist_ok=True)
                    for path in replaced if form != "mp4" else ():
                        path.unlink()
                    fps = clip.fps * options.interpolate
                    write = resources.enter_context(
                        video_writer(out, names, fps) if form == "mp4" else folder_writer(out, form, names)
                    )
                write(frame)
                del frame  # or two full-size frames would be held
                count += 1
                progress.update()
    if damaged:
        raise DamagedFrameError(
            f"{len(damaged)} damaged frames of {clip.path} were skipped. The other frames gave {count}, now in {out}."
        )
    return count
