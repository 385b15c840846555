"""Every option, declared once for Python, the command line and HTTP. Nothing here is slow to import."""
