"""Print the API's OpenAPI document, from which the front end's types are generated."""

import json
import tempfile
from pathlib import Path

from marginscope_backend.api.app import create_app
from marginscope_backend.settings import Settings

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        print(json.dumps(create_app(Settings(home=Path(home))).openapi()))
