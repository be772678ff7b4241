import pytest

from edgefuse import InputError
from edgefuse.core.files import check_output, read_json, read_yaml


def alias_chain(item):
    lines = ["a0: &a0 {k: v}"]
    lines += [f"a{level}: &a{level} {item.format(', '.join([f'*a{level - 1}'] * 9))}" for level in range(1, 12)]
    return "\n".join(lines)


@pytest.mark.parametrize("text", [alias_chain("[{}]"), alias_chain("{{<<: [{}]}}"), "a: &a [*a]"])
def test_yaml_that_aliases_blow_up_is_refused(tmp_path, text):
    (tmp_path / "bomb.yaml").write_text(text)
    with pytest.raises(InputError, match=r"bomb\.yaml.*alias"):
        read_yaml(tmp_path / "bomb.yaml")


def test_ordinary_aliases_work(tmp_path):
    (tmp_path / "a.yaml").write_text("a: &shared {x: 1, y: 2}\nb: {<<: *shared, y: 3}")
    assert read_yaml(tmp_path / "a.yaml") == {"a": {"x": 1, "y": 2}, "b": {"x": 1, "y": 3}}


def test_an_output_may_replace_only_an_empty_file_or_one_of_its_own_kind(tmp_path):
    out = tmp_path / "out.json"
    check_output(out, ours=read_json)
    for text in ("", "[]"):
        out.write_text(text)
        check_output(out, ours=read_json)
    out.write_text("my notes")
    with pytest.raises(InputError, match="not written by this command"):
        check_output(out, ours=read_json)
    with pytest.raises(InputError, match="is a folder"):
        check_output(tmp_path)


def test_an_input_is_known_under_any_name(tmp_path):
    (tmp_path / "in.json").write_text("[]")
    (tmp_path / "link.json").symlink_to("in.json")
    with pytest.raises(InputError, match="also an input"):
        check_output(tmp_path / "in.json", reads=[None, tmp_path / "link.json"], ours=read_json)


@pytest.mark.parametrize("value", ["!!bool maybe", "!!int ''", "!!timestamp noon", "!!map [1]", r'"masks\01.shp"'])
def test_a_yaml_value_that_cannot_be_what_it_is_written_as_names_the_file(tmp_path, value):
    (tmp_path / "a.yaml").write_text(f"key: {value}")
    with pytest.raises(InputError, match=r"a\.yaml"):
        read_yaml(tmp_path / "a.yaml")


def test_a_leading_zero_does_not_make_a_number_octal(tmp_path):
    (tmp_path / "a.yaml").write_text("[0400, -010, 0, 0x10, 1_000]")
    assert read_yaml(tmp_path / "a.yaml") == [400, -10, 0, 16, 1000]


def test_escapes_of_a_rare_character_are_joined_and_half_a_pair_is_refused(tmp_path):
    (tmp_path / "a.yaml").write_text(r'labels: "\ud83d\udea2"')
    assert read_yaml(tmp_path / "a.yaml") == {"labels": "\N{SHIP}"}
    (tmp_path / "a.yaml").write_text(r'labels: "\ud83d"')
    with pytest.raises(InputError, match=r"a\.yaml: not valid YAML"):
        read_yaml(tmp_path / "a.yaml")
