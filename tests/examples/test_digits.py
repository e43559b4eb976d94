import re
import sys

from examples import digits


def test_the_example_passes_97_percent_after_being_stopped_and_continued(
    tmp_path, monkeypatch, capsys
):
    for epochs in ("2", "6"):
        options = ["--epochs", epochs, "--checkpoint", str(tmp_path / "digits.safetensors")]
        monkeypatch.setattr(sys, "argv", ["digits", *options])
        digits.main()
    output = capsys.readouterr().out
    assert re.findall(r"epoch +(\d+)", output) == list("123456")
    assert float(re.findall(r"accuracy (.*)%", output)[-1]) > 97
