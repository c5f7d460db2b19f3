"""The commands, run as a user runs them."""

from helpers import rowcall


def test_bad_input_exits_2_with_one_line(recipe, towns, tmp_path):
    for arguments, message in [
        (["rollout", recipe, "out=o", "data=nowhere"], "is not a data set"),
        (["rollout", recipe, "out=o", f"model.name={tmp_path}", "model.url=null"], "cannot load the model"),
        (["rollout", recipe, "out=o", "model.name=other"], "does not serve other"),
        (["rollout", recipe, "out=o", f"model.adapter={tmp_path}"], "is not a LoRA adapter"),
        (["rollout", "factbok"], "Did you mean factbook?"),
        (["eval", tmp_path, "--data", towns.folder], "holds no model"),
        (["export", tmp_path, "--out", "e"], "is not a checkpoint"),
        (["data", "import", "factbook", tmp_path, "--out", "d"], "has no country profiles"),
    ]:
        result = rowcall(*arguments, cwd=tmp_path)
        assert (result.returncode, result.stdout) == (2, ""), result.stderr
        assert message in result.stderr.splitlines()[-1] and "Traceback" not in result.stderr
