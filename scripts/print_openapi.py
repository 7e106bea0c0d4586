"""Print the API's OpenAPI document, from which the front end's types are generated."""

import json

from marginscope_backend.api.app import create_app

if __name__ == "__main__":
    print(json.dumps(create_app().openapi()))
