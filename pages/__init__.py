"""The app's pages, a file each. `app.py` is the home page.

Streamlit makes a page of every file here, so what only NAME.py uses lies in NAME_parts/.
"""
