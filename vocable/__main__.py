from vocable.cli import main

main()
