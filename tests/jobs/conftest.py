from ibm_fixtures import ibm, no_account  # noqa: F401
