from vocable.cli import run

run()
