"""`python -m midifaithful.cli`, the form that `torchrun -m` needs."""

from .main import main

if __name__ == "__main__":
    main()
