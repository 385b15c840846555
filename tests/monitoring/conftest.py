from support.log_fixtures import client, location, postgres, quick_client, sqlite  # noqa: F401
