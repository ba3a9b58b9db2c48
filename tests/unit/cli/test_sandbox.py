from rankscope_cli.commands.sandbox import _by_image


def test_an_image_s_name_may_hold_colons_and_a_value_anything():
    settings = ["localhost:5000/llm:1:PYTHONPATH=/a:/b=c", "llm:A=", "llm:B=2"]
    assert _by_image(settings) == {"localhost:5000/llm:1": {"PYTHONPATH": "/a:/b=c"}, "llm": {"A": "", "B": "2"}}


def test_a_setting_with_no_image_is_refused_before_anything_starts(rankscope, tmp_path):
    done = rankscope("sandbox", "--dir", "sandbox", "--image-env", "PYTHONPATH=/a:/b")
    assert (done.returncode, "IMAGE:NAME=VALUE" in done.stderr, (tmp_path / "sandbox").exists()) == (2, True, False)
