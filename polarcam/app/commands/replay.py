from argparse import Namespace

from polarcam.app.gui.launch import check_display, show, starting_options
from polarcam.app.shared_options import open_input
from polarcam.core.errors import InputError


def run(arguments: Namespace) -> int:
    with open_input(arguments) as clip:
        if (first := next(iter(clip), None)) is None:
            raise InputError(f"{clip.path} holds no readable frames.")
        options = starting_options(arguments, first.mosaic.size)
        check_display()
        from polarcam.app.gui.replay_bar import ReplayBar

        return show(options, lambda viewer: ReplayBar(clip, viewer))
