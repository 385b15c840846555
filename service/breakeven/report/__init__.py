"""The HTML reports: the model report here, and the live report in `live`."""
