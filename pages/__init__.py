"""The app's pages, a file each. `app.py` is the home page."""
