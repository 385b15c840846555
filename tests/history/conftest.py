from support.log_fixtures import location, postgres, sqlite  # noqa: F401
