"""The services that run jobs: IBM's, and a local simulation with the same interface."""
