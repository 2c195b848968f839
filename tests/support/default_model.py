"""Makes a loopback server's model the one that commands use with no flag."""

import json

_PRICE = {"input": 3, "output": 15, "cacheRead": 0, "cacheWrite": 0}


def make_default(server, home, *api, settings=None, **model):
    server.write_models_json(home, *api, cost=_PRICE, **model)
    chosen = {"defaultProvider": "local", "defaultModel": "model"}
    (home / "settings.json").write_text(json.dumps(chosen | (settings or {})))
