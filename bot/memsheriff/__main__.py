from memsheriff.cli import main

main()
