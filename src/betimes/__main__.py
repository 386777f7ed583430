from betimes.cli import main

main(prog_name="betimes")
