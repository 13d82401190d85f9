"""The server of `mf serve`. The page's source is in `frontend/`, and its bundle in `static/`."""
