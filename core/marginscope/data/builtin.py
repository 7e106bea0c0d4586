"""The data sets that every server knows by name."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from marginscope.data.dataset import Dataset, DatasetInfo, LabelledInputs
from marginscope.data.splitting import stratified_split
from marginscope.errors import InputError


@dataclass(frozen=True)
class BuiltIn:
    description: str
    info: DatasetInfo  # of the official data
    hosts: tuple[str, ...] = ()
    md5: dict[str, str] = field(default_factory=dict)  # by file name


_DIGITS = tuple("0123456789")
_CLOTHES = (
    *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
    *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
)
_OBJECTS = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
_CIFAR_HOSTS = ("https://www.cs.toronto.edu/~kriz/", "https://cave.cs.toronto.edu/kriz/")

BUILT_IN = {
    "digits": BuiltIn(
        "Handwritten digits (Alpaydin and Kaynak), as shipped with scikit-learn",
        DatasetInfo((1, 8, 8), 10, 1_297, 500, _DIGITS),
    ),
    "mnist": BuiltIn(
        "Handwritten digits (LeCun, Cortes and Burges)",
        DatasetInfo((1, 28, 28), 10, 60_000, 10_000, _DIGITS),
        (
            "https://ossci-datasets.s3.amazonaws.com/mnist/",
            "https://storage.googleapis.com/cvdf-datasets/mnist/",
        ),
        {
            "train-images-idx3-ubyte.gz": "f68b3c2dcbeaaa9fbdd348bbdeb94873",
            "train-labels-idx1-ubyte.gz": "d53e105ee54ea40749a09fcbcd1e9432",
            "t10k-images-idx3-ubyte.gz": "9fb629c4189551a2d022fa330f9573f3",
            "t10k-labels-idx1-ubyte.gz": "ec29112dd5afa0611ce80d1b7f02629c",
        },
    ),
    "fashion-mnist": BuiltIn(
        "Pictures of clothes (Xiao, Rasul and Vollgraf)",
        DatasetInfo((1, 28, 28), 10, 60_000, 10_000, _CLOTHES),
        ("https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",),
        {
            "train-images-idx3-ubyte.gz": "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
            "train-labels-idx1-ubyte.gz": "25c81989df183df01b3e8a0aad5dffbe",
            "t10k-images-idx3-ubyte.gz": "bef4ecab320f06d8554ea6380940ec79",
            "t10k-labels-idx1-ubyte.gz": "bb300cfdad3c16e7a12a480ee83cd310",
        },
    ),
    "cifar10": BuiltIn(
        "Small photographs in 10 classes (Krizhevsky)",
        DatasetInfo((3, 32, 32), 10, 50_000, 10_000, _OBJECTS),
        _CIFAR_HOSTS,
        {"cifar-10-binary.tar.gz": "c32a1d4ab5d03f1284b67883e8d87530"},
    ),
    "cifar100": BuiltIn(
        "Small photographs in 100 classes (Krizhevsky)",
        DatasetInfo((3, 32, 32), 100, 50_000, 10_000),
        _CIFAR_HOSTS,
        {"cifar-100-binary.tar.gz": "03b5dce01913d631647c71ecec9e9cb8"},
    ),
}


def fetch(name: str, cache: Path, progress: Callable[[str], None], mirror: str | None = None) -> Dataset:
    """Load a built-in data set, downloading what `cache` lacks. A mirror serves `MIRROR/NAME/FILE`."""
    if name == "digits":
        return _digits()
    from marginscope.data.download import DownloadError, download
    from marginscope.data.readers import read_paths

    source = BUILT_IN[name]
    hosts = (f"{mirror.rstrip('/')}/{name}/",) if mirror else source.hosts
    for file, md5 in source.md5.items():
        try:
            download([host + file for host in hosts], md5, cache / name / file, progress)
        except DownloadError as error:
            raise InputError(
                f"Could not download {name} ({error}). Get {', '.join(source.md5)} from {source.hosts[0]} "
                f"on a machine with a network, then run: marginscope data add {name} PATH",
                field=("data", "dataset"),
            ) from error
    progress(f"Reading {name}")
    imported = read_paths([cache / name / file for file in source.md5], scratch_folder=cache)
    return with_official_class_names(name, imported.dataset)


def is_sample(name: str, info: DatasetInfo) -> bool:
    """Whether a built-in name holds other counts or shapes than the official data."""
    if name not in BUILT_IN:
        return False
    return replace(info, class_names=()) != replace(BUILT_IN[name].info, class_names=())


def with_official_class_names(name: str, dataset: Dataset) -> Dataset:
    """IDX files hold class numbers only, and a built-in name says what those stand for."""
    names = BUILT_IN[name].info.class_names if name in BUILT_IN else ()
    if dataset.class_names == tuple(str(number) for number in range(len(names))):
        return replace(dataset, class_names=names)
    return dataset


def _digits() -> Dataset:
    from sklearn.datasets import load_digits

    digits = load_digits()
    examples = LabelledInputs(digits.images[:, None].astype(np.uint8), digits.target.astype(np.int64))
    train, test = stratified_split(examples, BUILT_IN["digits"].info.n_test, seed=0)
    return Dataset(train, test, _DIGITS, pixel_range=(0.0, 16.0))
