"""`python -m qhybrid`."""

from qhybrid.cli import main

if __name__ == "__main__":
    main()
