"""The papers' experiments, declared as data. To add a study, list its declaration here."""

from marginscope_backend.studies import bartlett, liang, setups

STUDIES = {study.name: study for study in (*bartlett.declare(setups.BARTLETT), *liang.declare(setups.LIANG))}
