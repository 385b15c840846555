"""The HTML report, which `page.render` builds."""
