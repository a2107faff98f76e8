from argparse import Namespace

from polarcam.app.arguments import parse
from polarcam.app.gui.launch import check_display, show
from polarcam.app.shared_options import open_input


def run(arguments: Namespace) -> int:
    with open_input(arguments) as clip:
        first = clip.first_readable()
        check_display()
        return show(arguments, parse(["view"]), lambda window: window.show_clip(clip, first))
