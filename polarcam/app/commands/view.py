from argparse import Namespace

from polarcam.app.connecting import connect
from polarcam.app.gui.launch import check_display, show


def run(arguments: Namespace) -> int:
    check_display()
    controller, notice = connect(arguments)
    try:
        return show(arguments, arguments, lambda window: window.show_camera(controller, notice))
    finally:
        controller.close()
