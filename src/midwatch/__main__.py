from midwatch.cli import main

main()
