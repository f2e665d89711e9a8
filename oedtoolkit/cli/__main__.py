from oedtoolkit.cli import main

main()
