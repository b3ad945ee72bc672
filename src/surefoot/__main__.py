from surefoot.cli.main import program

program()
