from sqlrec.shell.cli import main

main()
