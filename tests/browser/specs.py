"""Specs that train in a moment."""

HOSTILE_NAME = '=1+1 <img src=x onerror="window.injected=1"> <b>bold</b> & $x$'


def small_spec(**overrides):
    """An override of a section, such as `data={"label_noise": 1}`, is merged into it."""
    spec = {
        "data": {"dataset": "digits", "train_size": 200, "test_size": 200},
        "model": {"kind": "mlp", "width": 64, "depth": 2},
        "training": {"optimizer": "sgd", "learning_rate": 0.1, "epochs": 12},
        "measuring": {"snapshots": 6},
    }
    for key, value in overrides.items():
        spec[key] = spec[key] | value if key in spec else value
    return spec
