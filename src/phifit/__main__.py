"""`python -m phifit`."""

from phifit.cli import main

if __name__ == "__main__":
    main()
