"""The one way to offer a file.

Streamlit's download button serves what the run before the click offered, and so misses text that
the click itself submits. Here the click reruns the page, and the run that draws the screen sends
the file down the visitor's own connection. The server keeps no copy.
"""

import base64
import json
import uuid
from collections.abc import Callable

import streamlit as st

# A browser runs a script only if it differs from the last one in its place, hence the nonce.
_SAVE = """<script>{{ // {nonce}
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob(
    [Uint8Array.from(atob("{content}"), (character) => character.charCodeAt(0))],
    {{ type: "application/octet-stream" }},
  ));
  link.download = {name};
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60000);
}}</script>"""


def is_asked(name: str) -> bool:
    """Whether this run is to send that file."""
    return bool(st.session_state.get(f"asked_{name}"))


def offer(label: str, name: str, make: Callable[[], bytes]) -> None:
    """`name` is the app's own, never a visitor's. `make` runs only on the click."""
    with st.container(key=f"download_{name}", width="content"):
        if st.button(label, f"asked_{name}", icon=":material/download:"):
            content, nonce = base64.b64encode(make()).decode(), uuid.uuid4()
            script = _SAVE.format(nonce=nonce, content=content, name=json.dumps(name))
            st.html(script, unsafe_allow_javascript=True)
