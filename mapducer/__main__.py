from mapducer.cli.main import main

main()
