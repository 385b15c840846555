from support.lender_fixtures import lender, log, registry  # noqa: F401
