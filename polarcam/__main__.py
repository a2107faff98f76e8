from polarcam.app.cli import console

console()
