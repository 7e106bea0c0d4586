"""Which folder gives an image its split, and which its class."""

from marginscope.data.files.member import Member
from marginscope.data.readers.reading import ROLES, Reading, Role, choose_splits, role_of
from marginscope.errors import InputError

Labelled = list[tuple[str, Member]]
_Placed = list[tuple[tuple[str, ...], Member]]  # each image with the folders still to be explained


def label_images(images: list[Member], reading: Reading) -> tuple[Labelled, Labelled | None]:
    """Training and test images with their classes, in an order that no archiver changes."""
    placed = _unwrapped([(image.folders, image) for image in images], keep=0)
    found = _by_split(placed)
    train_part, test_part = choose_splits(found, reading)
    train = _by_class(train_part)
    classes = {name for name, _ in train}
    if len(classes) < 2 or all(map(role_of, classes)):
        raise InputError(
            f"Images need a folder for each class, at least two, as in cats/1.png and dogs/2.png, "
            f"or train/cats/1.png and test/cats/2.png. Found {images[0].name}."
        )
    test = _by_class(test_part) if test_part else []
    if test and not any(name in classes for name, _ in test):
        reading.note("The test images are not in folders of the training classes.")
        test = []
    used = {id(image) for _, image in train + test}
    if unused := [image for image in images if id(image) not in used]:
        reading.note(f"Left out {len(unused):,} of the images, such as {unused[0].name}.")
    return train, test or None


def _unwrapped(placed: _Placed, keep: int) -> _Placed:
    """Step into wrapping folders, but leave `keep` levels."""
    while len({folders[0] for folders, _ in placed if folders}) == 1:
        inner = [(folders[1:], image) for folders, image in placed if len(folders) > keep]
        if not inner:
            break
        placed = inner
    return placed


def _by_split(placed: _Placed) -> dict[Role | None, _Placed]:
    nested = [(folders, image) for folders, image in placed if len(folders) > 1]
    found: dict[Role | None, _Placed] = {}
    roles = {top: role_of(top) for top in {folders[0] for folders, _ in placed if folders}}
    splits_lie_inside = all(folders[1].lower() in ROLES and not roles[folders[0]] for folders, _ in nested)
    if nested and splits_lie_inside:  # cats/train/1.png
        for folders, image in nested:
            found.setdefault(ROLES[folders[1].lower()], []).append((folders[:1], image))
        return found
    # A folder named "train" is a split only if it holds classes. Otherwise it is a class of vehicles.
    in_train = [(folders[1:], image) for folders, image in nested if roles[folders[0]] == "train"]
    if len({name for name, _ in _by_class(in_train)}) < 2:
        return {None: placed}
    for folders, image in placed:
        if folders and (role := roles[folders[0]]):
            found.setdefault(role, []).append((folders[1:], image))
    return found


def _by_class(placed: _Placed) -> Labelled:
    in_folders = [(folders, image) for folders, image in _unwrapped(placed, keep=1) if folders]
    in_folders.sort(key=lambda item: (item[0], item[1].basename))
    return [(folders[0], image) for folders, image in in_folders]
