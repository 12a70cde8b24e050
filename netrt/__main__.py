"""`python -m netrt` is the `netrt` command."""

from netrt.cli.main import main

if __name__ == "__main__":
    main()
