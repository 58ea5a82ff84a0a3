import pytest

from rdl_pemix import InputError
from rdl_pemix.outputs import staged


def write(path, text, overwrite=False, interrupt=False):
    with staged(path, overwrite, "marker") as draft:
        (draft / "marker").write_text(text)
        if interrupt:
            raise KeyboardInterrupt


def test_an_output_is_replaced_only_when_asked_and_only_when_complete(tmp_path):
    target = tmp_path / "out"
    write(target, "first")
    with pytest.raises(InputError, match="--force"):
        write(target, "second")
    with pytest.raises(KeyboardInterrupt):
        write(target, "third", overwrite=True, interrupt=True)
    assert (target / "marker").read_text() == "first"

    write(target, "fourth", overwrite=True)
    assert (target / "marker").read_text() == "fourth"
    assert list(tmp_path.iterdir()) == [target]


def test_an_unrelated_folder_is_never_replaced(tmp_path):
    (tmp_path / "thesis.tex").write_text("years of work")
    with pytest.raises(InputError, match="not a folder with a marker"):
        write(tmp_path, "x", overwrite=True)
    assert (tmp_path / "thesis.tex").exists()
