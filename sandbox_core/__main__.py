from sandbox_core.cli.main import main

main()
