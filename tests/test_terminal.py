"""Control characters in a database never reach the terminal."""

from rdl_pemix.report.progress import Progress

ODD, SPELT = "a\x1b]0;b\x07\x9b\u202e", r"a\x1b]0;b\x07\x9b\u202e"


def test_tables_warnings_errors_and_progress_spell_them_out(shop, tmp_path, cli, capsys):
    shop.tables["orders"] = shop.tables["orders"].rename(columns={"amount": ODD})
    task = ["task", shop.write(tmp_path), "t", "--entity=users", "--events=orders", "--days=10"]
    Progress(True).say(ODD)
    outputs = [
        capsys.readouterr().err,
        cli("audit", tmp_path).output,
        cli(*task, "--predict=sum", "--column=absent", status=2).output,
        cli(*task, "--predict=sum", "--column", ODD).output,
    ]
    for output in outputs:
        assert SPELT in output and output.replace("\n", "").isprintable()
