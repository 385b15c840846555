"""The HTML report. `report.page.render` builds it, and only that module's import loads matplotlib and Jinja."""
