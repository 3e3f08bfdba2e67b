from placemat.cli import main

main()
