from argparse import Namespace

from polarcam.core.errors import InputError, PolarcamError


def run(arguments: Namespace) -> int:
    if arguments.seed < 0:
        raise InputError("The seed cannot be negative.")
    try:
        import onnx  # noqa: F401  (the export needs it, hours from now)

        from polarcam.training.run import train
    except ModuleNotFoundError as error:
        raise PolarcamError(f'Training needs {error.name}. Install it with: pip install ".[torch]"') from error
    train(
        arguments.output,
        arguments.stage,
        textures=arguments.textures,
        steps=arguments.steps,
        scenes=arguments.scenes,
        seed=arguments.seed,
    )
    return 0
