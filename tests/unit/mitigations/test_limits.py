"""How the table's limits reach the user. tests/system/plan/test_oracle.py shows that they are true."""

import pytest

from kmatrix.host.errors import BadInput
from tests.unit.kernels.workshop import Workshop, compiled
from tests.unit.plan.matrices import STOCK, load, refusal, with_variant


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ('spectre_v2 = true; spectre_v2_user = "prctl"', "cannot be met: spectre_v2=on forces"),
        ('its = true; srso = "safe-ret"', "both need the one return thunk"),
        ("mds = true; tsa = true", "mds = true needs an Intel CPU, and tsa = true an AMD one"),
        (
            "mitigations = false; retbleed = true; mds = true",
            "retbleed = true with mitigations = false an AMD",
        ),
    ],
)
def test_what_no_cpu_can_meet_is_refused(tmp_path, keys, words):
    message = refusal(tmp_path, with_variant(keys, STOCK))
    assert "variants.v: " in message and words in message


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("mitigations = false; retbleed = true", "only on AMD CPUs: Intel CPUs need IBRS"),
        ("retpoline = true; retbleed = true", "retbleed = true with retpoline = true can be met only on AMD"),
        ("spectre_v2 = true; spectre_v2_user = false", "only on CPUs without IBPB"),
        ('mds = "full"; taa = true', 'mds = "full" can be met only on Intel CPUs'),
    ],
)
def test_what_only_some_cpus_can_meet_has_one_warning(tmp_path, capsys, keys, words):
    load(tmp_path, "control = true\n" + with_variant(keys, STOCK))
    (warning,) = capsys.readouterr().err.splitlines()
    assert warning.startswith("warning: variants.v and 1 more: ") and words in warning


@pytest.mark.parametrize("method", ["leave-one-out", "one-at-a-time"])
def test_what_any_cpu_can_meet_has_none(tmp_path, capsys, method):
    others = "[variants.off]\nmitigations = false\nspectre_v2 = true\npti = true\n"
    load(tmp_path, f'split = "{method}"\n' + with_variant("", STOCK) + others)
    assert capsys.readouterr().err == ""


def test_a_part_of_a_split_that_no_cpu_can_meet_only_warns(tmp_path, capsys):
    load(tmp_path, 'split = "leave-one-out"\n' + with_variant("retbleed = true; mds = true", STOCK))
    assert "variants.without-spectre_v2: mds = true needs an Intel CPU" in capsys.readouterr().err


def test_a_matrix_can_lift_a_limit_and_add_one(tmp_path):
    mixed = with_variant("mds = true; tsa = true", STOCK)
    assert load(tmp_path, mixed + '[mitigation.tsa]\nvendor = ""\n').cells
    own = "[[mitigation.pti.limits]]\nchoices = { pti = [true], smt = [false] }\n"
    own += 'cpus = "none"\nreason = "why"\n'
    text = with_variant("pti = true; smt = false", STOCK) + own
    assert "pti = true with smt = false cannot be met: why" in refusal(tmp_path, text)
    assert "limits: smt cannot be" in refusal(tmp_path, text.replace("[false]", '["of"]'))
    assert "is not another mitigation" in refusal(tmp_path, text.replace("smt = [", "stm = ["))


def test_what_a_tree_lacks_is_refused_before_it_is_compiled(tmp_path, own_cache, capsys):
    shop = Workshop(tmp_path)
    bugs = shop.tree / "arch/x86/kernel/cpu/bugs.c"
    bugs.parent.mkdir(parents=True, exist_ok=True)
    bugs.write_text('const char *known[] = {"spectre_bhi", "retbleed"};\n')
    with pytest.raises(
        BadInput, match=r'k/v: .*bhi = "vmexit" cannot be met: the kernel does not know that mode'
    ):
        shop.obtain(variants='[variants.v]\nbhi = "vmexit"')
    assert compiled(capsys) == []
    assert shop.obtain(variants="[variants.v]\nbhi = true\nretbleed = true")
    assert "k/v: retbleed = true can be met only on CPUs that are affected" in capsys.readouterr().err
