from extrabert.cli import main

main()
