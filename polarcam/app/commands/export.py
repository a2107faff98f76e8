import logging
import shutil
from argparse import Namespace
from dataclasses import replace

from polarcam.core.errors import InputError, PolarcamError
from polarcam.core.estimates import TASKS
from polarcam.core.extras import install_command
from polarcam.engines.engine import Job
from polarcam.engines.selection import open_engine
from polarcam.models.architectures import PolarVsr
from polarcam.models.files import BASE, ModelFiles, find_model, find_task

log = logging.getLogger(__name__)


def _parts(name: str) -> dict[str, ModelFiles]:
    """All that the model runs, by its folder in the export."""
    model = find_model(name)
    on_live = isinstance(model.architecture, PolarVsr) and model.architecture.base == "live"
    tasks: dict[str, ModelFiles] = {task: find_task(name, task) for task in TASKS}
    return tasks | ({BASE: model.base} if on_live else {}) | {"": model}


def run(arguments: Namespace) -> int:
    try:
        import onnx  # noqa: F401  (PyTorch's exporter needs it)

        from polarcam.engines.export import export_graphs
    except ModuleNotFoundError as error:
        raise PolarcamError(f"Exporting needs {error.name}. Install it with: {install_command('torch')}") from error
    copies = {
        source: replace(source, folder=arguments.output / part) for part, source in _parts(arguments.model).items()
    }
    job = Job("color", arguments.size[::-1], scale=arguments.scale, interpolating=True)
    for path in (path for model in copies.values() for path in (model.description, model.weights, *model.graphs)):
        if path.exists() and not arguments.force:
            raise InputError(f"{path} exists. Choose another folder, or pass --force to replace it.")
    for source, model in copies.items():
        model.folder.mkdir(parents=True, exist_ok=True)
        if not model.folder.samefile(source.folder):
            shutil.copyfile(source.weights, model.weights)
            shutil.copyfile(source.description, model.description)
        export_graphs(model)
    log.info("Wrote the graphs. Use them with --model %s", arguments.output)
    if arguments.tensorrt:
        open_engine(str(arguments.output), "tensorrt", job).close()
        log.info("The TensorRT engines agree with the CPU, and are cached.")
    return 0
