"""The demo: one network on scikit-learn's digits, with true, half-random and random labels."""

from marginscope.specs import RunSpec
from marginscope_backend.store import Store
from marginscope_backend.store.database import upsert
from marginscope_backend.store.runs import submit_run
from marginscope_backend.store.tables.jobs import server_state

# The two extremes go first, so that two workers show the contrast at once.
_LABEL_NOISE = {"true labels": 0.0, "random labels": 1.0, "half-random labels": 0.5}


def queue_demo(store: Store) -> None:
    """Once per database: a demo that was deleted stays deleted."""
    with store.write() as connection:
        first_time = upsert(connection, server_state).values(name="demo", value=True).on_conflict_do_nothing()
        if connection.execute(first_time.returning(server_state.c.name)).first() is None:
            return
        for name, label_noise in _LABEL_NOISE.items():
            spec = {
                "name": name,
                "data": {"dataset": "digits", "label_noise": label_noise},
                "model": {"kind": "mlp", "width": 256, "depth": 2},
                "training": {"optimizer": "sgd", "learning_rate": 0.05, "batch_size": 32, "epochs": 200},
            }
            submit_run(connection, store.settings, RunSpec.model_validate(spec), tags=("demo",))
