from thermogate.cli import main

main(prog_name="thermogate")
