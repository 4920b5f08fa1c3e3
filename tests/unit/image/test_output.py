import pytest

from kmatrix.formats.plan import Settings
from kmatrix.host import process
from kmatrix.host.errors import BadInput, Failure
from kmatrix.image import grub
from kmatrix.image.cmdline import cell_cmdline
from kmatrix.image.output import holds_results, new_image
from tests.unit.fake_machine import FakeMachine, make_plan


def replace(path, force=False):
    with new_image(path, force=force) as file:
        file.write(b"new")


@pytest.mark.parametrize("ending", [Failure("no compiler"), KeyboardInterrupt()])
def test_a_failed_or_interrupted_build_leaves_the_folder_as_it_was(tmp_path, ending):
    image = FakeMachine(tmp_path, make_plan()).path
    before = image.read_bytes()
    with pytest.raises(type(ending)), new_image(image, force=False) as file:
        file.write(b"half")
        raise ending
    assert (list(tmp_path.iterdir()), image.read_bytes()) == ([image], before)


def test_an_image_without_results_is_replaced(tmp_path):
    image = FakeMachine(tmp_path, make_plan()).path
    replace(image)
    assert image.read_bytes() == b"new"


def test_results_are_replaced_only_by_force(tmp_path):
    machine = FakeMachine(tmp_path, make_plan())
    machine.power_on()
    with pytest.raises(BadInput, match="holds results"):
        replace(machine.path)
    assert machine.history().complete
    replace(machine.path, force=True)
    assert machine.path.read_bytes() == b"new"


def test_results_that_arrive_during_a_build_are_kept(tmp_path):
    machine = FakeMachine(tmp_path, make_plan())
    with pytest.raises(BadInput, match="holds results"), new_image(machine.path, force=False):
        machine.power_on()
    assert machine.history().complete


def test_a_journal_that_cannot_be_read_counts_as_results(tmp_path):
    image = FakeMachine(tmp_path, make_plan()).path
    assert not holds_results(image)
    image.write_bytes(image.read_bytes().replace(b"seed", b"weed"))
    assert holds_results(image)


def test_a_file_of_another_kind_is_not_replaced(tmp_path):
    (tmp_path / "matrix.toml").write_text("rounds = 1")
    with pytest.raises(BadInput, match="holds no kmatrix journal"):
        replace(tmp_path / "matrix.toml")


def test_two_builds_of_one_image_do_not_mix(tmp_path):
    with new_image(tmp_path / "a.img", force=False) as file:
        with pytest.raises(Failure, match="another kmatrix"):
            replace(tmp_path / "a.img")
        file.write(b"first")
    assert (tmp_path / "a.img").read_bytes() == b"first"


def test_no_word_of_a_command_line_is_code_to_grub():
    text = grub.configuration("a=$b c=';halt;{ d=\"", "ttyS1,57600")
    process.run(["grub-script-check"], feed=text.encode())
    assert "'a=$b' 'c='\\'';halt;{' 'd=\"'" in text


def test_a_command_line_that_the_kernel_would_cut_is_refused():
    with pytest.raises(BadInput, match="command line of k/v has"):
        cell_cmdline("k/v", ["x" * 1300], "id", Settings())


@pytest.mark.parametrize("below", ["a.img", "deeper/a.img"])
def test_a_file_in_the_place_of_its_folder_is_named(tmp_path, below):
    (tmp_path / "file").touch()
    (tmp_path / "loop").symlink_to("loop")
    for name in ("file", "loop"):
        with pytest.raises(BadInput, match=f"{name} is not a folder"):
            replace(tmp_path / name / below)
