"""`kmatrix bisect` on Debian's 6.12, with real compiles and boots."""

import json

import pytest

from tests.system import made_up_history
from tests.system.harness import kmatrix


@pytest.mark.optin
@pytest.mark.parametrize("branch", made_up_history.CULPRITS)
def test_the_commits_that_slow_getppid_are_named_with_their_functions(tmp_path, branch):
    culprits = made_up_history.CULPRITS[branch]
    (tmp_path / "matrix.toml").write_text(made_up_history.MATRIX.format(source=made_up_history.repository()))
    question = ["--good", "good", "--bad", branch, "--metric", "syscall/getppid"]
    done = kmatrix("bisect", tmp_path / "matrix.toml", *question, "-o", tmp_path / "out", "--count", "--json")
    print(done.stderr, done.stdout)
    result = json.loads(done.stdout)
    assert [each["commits"] for each in result["culprits"]] == [
        [made_up_history.commit(branch, number)] for number in culprits
    ]
    assert result["builds"] <= 16 and result["measure"] == "instructions"
    assert result["passed_over"] and not result["distrusted"]
    for found, function in zip(result["culprits"], culprits.values(), strict=True):
        assert 50 < found["after"] - found["before"] < 80
        assert function in [row["symbol"] for row in found["profile"]["symbols"][:3]]
