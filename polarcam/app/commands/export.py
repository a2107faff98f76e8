import logging
import shutil
from argparse import Namespace
from dataclasses import replace

from polarcam.core.errors import InputError, PolarcamError
from polarcam.engines.engine import Job
from polarcam.engines.selection import open_engine
from polarcam.models.files import GRAPHS, find_model

log = logging.getLogger(__name__)


def run(arguments: Namespace) -> int:
    try:
        import onnx  # noqa: F401  (PyTorch's exporter needs it)

        from polarcam.engines.export import export_graphs
    except ModuleNotFoundError as error:
        raise PolarcamError(f'Exporting needs {error.name}. Install it with: pip install ".[torch]"') from error
    source = find_model(arguments.model)
    model = replace(source, folder=arguments.output)
    job = Job("color", arguments.size[::-1], scale=arguments.scale, interpolating=True)
    for path in (model.description, model.weights, *map(model.graph, GRAPHS)):
        if path.exists() and not arguments.force:
            raise InputError(f"{path} exists. Choose another folder, or pass --force to replace it.")
    model.folder.mkdir(parents=True, exist_ok=True)
    if not model.folder.samefile(source.folder):
        shutil.copyfile(source.weights, model.weights)
        shutil.copyfile(source.description, model.description)
    export_graphs(model)
    log.info("Wrote %s. Use it with --model %s", ", ".join(model.graph(name).name for name in GRAPHS), model.folder)
    if arguments.tensorrt:
        open_engine(str(model.folder), "tensorrt", job).close()
        log.info("The TensorRT engines agree with the CPU, and are cached.")
    return 0
