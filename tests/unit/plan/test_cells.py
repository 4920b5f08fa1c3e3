import pytest
from hypothesis import given
from hypothesis import strategies as st

from kmatrix.formats.encoding.codec import decode, encode
from kmatrix.formats.mitigations import Rule
from kmatrix.host.errors import BadInput
from kmatrix.mitigations import cmdline, options
from kmatrix.mitigations.table import rules
from kmatrix.plan import cells
from kmatrix.plan.kernel_spec import options_of
from kmatrix.plan.model import Variant
from kmatrix.plan.table import load_table
from kmatrix.plan.variants import resolved
from tests.unit.plan.matrices import SOURCE, load, with_variant

TABLE = load_table()
# The mitigation options of three trees. 6.1 has names of both styles.
OLD = {"PAGE_TABLE_ISOLATION", "RETPOLINE"}
MIXED = OLD | {"CPU_MITIGATIONS", "RETHUNK", "CPU_SRSO", "CPU_IBRS_ENTRY", "SLS", "MITIGATION_ITS"}
NEW = {name for name in options.symbols(TABLE) if name.startswith("MITIGATION_")} | {"CPU_MITIGATIONS"}


@pytest.fixture
def parameters(tmp_path):
    def resolve(keys, symbols=NEW, inherited=""):
        matrix = load(tmp_path, with_variant(keys))
        config = symbols if symbols is None or isinstance(symbols, dict) else dict.fromkeys(symbols, "y")
        return " ".join(
            cells.parameters_for(matrix.cells[0].variant, matrix.table, config, inherited.split())
        )

    return resolve


@pytest.fixture
def kconfig(tmp_path):
    def resolve(keys, symbols, kernel=SOURCE):
        matrix = load(tmp_path, with_variant(keys, kernel))
        lines = cells.kconfig_for(matrix.builds[0], matrix.table, symbols)
        return options_of([line for line, _ in lines])

    return resolve


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("", ""),
        ("pti = true; retpoline = true", "pti=on spectre_v2=retpoline,generic"),
        ("pti = false; retpoline = false", "nopti nospectre_v2"),
        ("retpoline = false; compile_out = true", "nospectre_v2"),
        ('retpoline = false; spectre_v2 = "eibrs"', "spectre_v2=eibrs"),
        ("retpoline = true; spectre_v2 = true", "spectre_v2=retpoline,generic"),
        ('retbleed = "stuff"', "spectre_v2=retpoline,generic retbleed=stuff"),
        ('mds = "full,nosmt"', "mds=full nosmt"),
        ("mds = false", "mds=off tsx_async_abort=off mmio_stale_data=off reg_file_data_sampling=off"),
        ("mds = false; rfds = true", "mds=off reg_file_data_sampling=on"),
        ("mitigations = false; smt = false", "mitigations=off nosmt"),
        ("mitigations = true", "mitigations=auto"),
        ('pti = false; cmdline = "pti=off nopti a=1 a=1"', "nopti pti=off a=1 a=1"),
    ],
)
def test_boot_parameters(parameters, keys, expected):
    assert parameters(keys) == expected


@pytest.mark.parametrize("symbols", [OLD, None])
def test_all_off_works_on_a_kernel_that_may_be_older_than_the_parameter(parameters, symbols):
    assert {"mitigations=off", "nopti", "nospectre_v2"} < set(
        parameters("mitigations = false", symbols).split()
    )


@pytest.mark.parametrize("symbols", [OLD, MIXED, NEW, None])
def test_only_pti_is_made_of_single_switches(parameters, symbols):
    words = parameters("mitigations = false; pti = true", symbols).split()
    others = {row.off[0] for name, row in TABLE.items() if row.part_of_all and name != "pti"}
    assert sorted(words) == sorted({"pti=on", *others})


@pytest.mark.parametrize("keys", ["retpoline = true", 'spectre_v2 = "eibrs"', "bhi = true", 'its = "auto"'])
def test_all_off_spares_the_switch_that_a_choice_needs(parameters, keys):
    words = parameters(f"mitigations = false; {keys}").split()
    assert "nopti" in words
    assert not {"nospectre_v2", "mitigations=off"} & set(words)


def test_all_off_uses_the_switch_of_a_row_that_the_matrix_added(parameters):
    row = '[mitigation.new]; file = "new"; off = "new=off"'
    assert parameters(f"mitigations = false; {row}") == "mitigations=off new=off"


def test_a_hosts_command_line_stays_but_for_what_the_variant_overrides(parameters):
    host = "root=/dev/sda init=/sbin/x pti=off mds=off hugepages=4 -- single"
    assert parameters("", inherited=host) == "root=/dev/sda pti=off mds=off hugepages=4"
    assert parameters('pti = true; cmdline = "hugepages=8"', inherited=host) == (
        "root=/dev/sda mds=off pti=on hugepages=8"
    )
    assert parameters("mitigations = true", inherited=host) == "root=/dev/sda hugepages=4 mitigations=auto"
    assert parameters("smt = true", inherited="nosmt mitigations=auto,nosmt") == "mitigations=auto"


@pytest.mark.parametrize("keys", ["pti = true", "bhi = true", "bhi = true; retpoline = true"])
def test_a_hosts_mitigations_off_cannot_undo_a_choice(parameters, keys):
    assert parameters(keys, inherited="mitigations=off") == parameters(f"mitigations = false; {keys}")


@pytest.mark.parametrize(
    ("keys", "config", "word"),
    [
        ("pti = true", {}, "PAGE_TABLE_ISOLATION"),
        ("retpoline = true", {"RETPOLINE": "n"}, "RETPOLINE"),
        ('retbleed = "stuff"', MIXED, "CALL_DEPTH_TRACKING"),
        ("mds = true", {"CPU_MITIGATIONS": "n"}, "CPU_MITIGATIONS"),
        ("mitigations = true", {"CPU_MITIGATIONS": "n"}, "CPU_MITIGATIONS"),
    ],
)
def test_a_choice_that_the_kernel_cannot_meet_is_refused_before_booting(parameters, keys, config, word):
    with pytest.raises(BadInput, match=f"variants.v: .* cannot be met.*{word}"):
        parameters(keys, config)
    assert parameters(keys, None)


def test_a_kernel_from_before_meltdown_is_a_proper_baseline(parameters):
    assert parameters("pti = false; retpoline = false", {}) == "nopti nospectre_v2"


@pytest.mark.parametrize(("symbols", "prefix"), [(OLD, ""), (MIXED, ""), (NEW, "MITIGATION_")])
def test_kconfig_names_are_those_of_the_tree(kconfig, symbols, prefix):
    umbrella = dict.fromkeys(symbols & {"CPU_MITIGATIONS"}, "y")
    expected = umbrella | {f"{prefix}PAGE_TABLE_ISOLATION": "n", f"{prefix}RETPOLINE": "y"}
    assert kconfig("pti = false; compile_out = true", symbols) == expected


def test_a_choice_at_boot_changes_nothing_in_our_own_configurations(kconfig):
    assert kconfig('retbleed = "stuff"; srso = true; pti = false', NEW) == kconfig("", NEW)
    assert kconfig("sls = true", NEW) == kconfig("", NEW) | {"MITIGATION_SLS": "y"}


def test_another_configuration_gains_only_what_is_chosen(kconfig):
    kernel = SOURCE.replace("qemu", "defconfig")
    assert kconfig("pti = false", MIXED, kernel) == {}
    assert kconfig("pti = true", MIXED, kernel) == {"CPU_MITIGATIONS": "y", "PAGE_TABLE_ISOLATION": "y"}


def test_the_users_own_line_wins_over_our_default(kconfig):
    assert kconfig('kconfig = ["CONFIG_CPU_MITIGATIONS=n"]', NEW) == {"CPU_MITIGATIONS": "n"}
    assert kconfig('kconfig = ["CONFIG_RETPOLINE=n"]', OLD) == {"PAGE_TABLE_ISOLATION": "y", "RETPOLINE": "n"}


def test_compiling_all_out_keeps_what_a_choice_needs(kconfig):
    assert kconfig("mitigations = false; compile_out = true", MIXED) == dict.fromkeys(MIXED, "n")
    only_pti = kconfig("mitigations = false; pti = true; compile_out = true", MIXED)
    assert only_pti == dict.fromkeys(MIXED, "n") | {"CPU_MITIGATIONS": "y", "PAGE_TABLE_ISOLATION": "y"}
    only_srso = kconfig("mitigations = false; srso = true; compile_out = true", MIXED)
    assert {name for name, value in only_srso.items() if value == "n"}.isdisjoint({"RETPOLINE", "RETHUNK"})


def test_compiling_out_spectre_v2_takes_retpolines_but_a_mode_does_not(kconfig):
    assert kconfig("spectre_v2 = false; compile_out = true", MIXED)["RETPOLINE"] == "n"
    assert kconfig('spectre_v2 = "eibrs"; pti = false; compile_out = true', MIXED)["RETPOLINE"] == "y"


def test_a_tree_without_the_option_is_refused_before_compiling(kconfig):
    with pytest.raises(BadInput, match=r"variants.v: tsa = true cannot be met.*CONFIG_MITIGATION_TSA"):
        kconfig("tsa = true", MIXED)


def test_the_rules_survive_the_journal():
    assert decode(tuple[Rule, ...], encode(rules(TABLE))) == rules(TABLE)


def test_every_built_in_row_would_pass_as_a_users():
    assert load_table({name: {} for name in TABLE}) == TABLE


CHOICES = st.fixed_dictionaries(
    {},
    optional={"mitigations": st.booleans()}
    | {name: st.sampled_from([True, False, "auto", *TABLE[name].modes]) for name in TABLE},
)


@given(st.lists(st.sampled_from([*TABLE]), max_size=4), CHOICES)
def test_no_accepted_variant_sets_a_parameter_two_ways(names, choices):
    choices = {
        name: choice for name, choice in choices.items() if name in ("mitigations", "spectre_v2", *names)
    }
    try:
        variant = resolved("v", Variant("v", choices), TABLE)
    except BadInput as error:
        assert "contradicts" in str(error)
        return
    keys = [cmdline.key(word).removeprefix("no") for word in cells.parameters_for(variant, TABLE, None)]
    assert len(keys) == len(set(keys))
    assert resolved("v", variant, TABLE) == variant
