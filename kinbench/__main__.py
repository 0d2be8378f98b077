from kinbench.cli.main import main

main()
