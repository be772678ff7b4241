import binascii
import io
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgefuse import InputError
from edgefuse.flight.downlink import decode, encode

pytest.importorskip("spacepackets")


def result(count=100, seed=0, classes=("ship",), **fields):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(-500, 25_000, (count, 2))
    detections = [
        {
            "box": [*corner, *(corner + rng.uniform(3, 300, 2))], "score": score, "class": str(rng.choice(classes)),
            "sources": dict.fromkeys(["optical", "sar"][rng.integers(2) :], 0.5),
            "lon": rng.uniform(-180, 180), "lat": rng.uniform(-90, 90),
        }
        for corner, score in zip(corners, np.sort(rng.random(count))[::-1], strict=True)
    ]  # fmt: skip
    sources = {"optical": {"status": "ok"}, "sar": {"status": "ok"}}
    facts = {"time": "2027-01-02T03:04:05.678901+00:00", "frame_id": 41, "bundle": "0123456789abcdef"}
    return {"version": 1, "status": "ok", "sources": sources, "detections": detections} | facts | fields


@given(st.integers(0, 120), st.integers(0, 999), st.integers(119, 2000), st.integers(1, 30))
def test_a_result_comes_back_within_its_limits_from_packets_in_any_order(count, seed, max_packet, classes):
    sent = result(count, seed, [f"class number {k}" for k in range(classes)])
    packets = encode(sent, max_packet=max_packet)
    for packet in packets:
        assert len(packet) <= min(max_packet, 96 + 24 * len(decode(packet).results[0]["detections"]))
    (got,) = decode([packets[k] for k in np.random.default_rng(seed).permutation(len(packets))]).results
    assert all(got[key] == sent[key] for key in ("status", "time", "frame_id", "bundle", "sources"))
    for ours, theirs in zip(sent["detections"], got["detections"], strict=True):
        assert theirs["box"] == pytest.approx(ours["box"], abs=0.5) and theirs["class"] == ours["class"]
        assert [theirs[key] for key in ("lon", "lat")] == pytest.approx([ours["lon"], ours["lat"]], abs=1e-7)
        assert (
            theirs["score"] == pytest.approx(ours["score"], abs=2e-5)
            and theirs["sources"].keys() == ours["sources"].keys()
        )


@given(st.integers(70, 3000))
def test_under_a_budget_the_best_go_first_and_the_ground_learns_the_rest(budget):
    sent = result()
    packets = encode(sent | {"detections": sent["detections"][::-1]}, budget=budget, max_packet=500)
    (got,) = decode(packets).results
    kept = len(got["detections"])
    assert sum(map(len, packets)) <= budget and (kept == 100 or sum(map(len, packets)) > budget - 96 - 24)
    assert [d["score"] for d in got["detections"]] == pytest.approx(
        [d["score"] for d in sent["detections"][:kept]], abs=2e-5
    )
    assert got["downlink"]["left_out"] == 100 - kept


def test_lost_repeated_reordered_and_damaged_packets_are_reported(cli, tmp_path):
    a, _b, c, d, *rest = encode(result(), max_packet=300)
    (tmp_path / "pass.bin").write_bytes(b"".join([c, a, a, d[:-9], *rest, *encode(result(0, frame_id="next"))]))
    done = cli("downlink", "decode", tmp_path / "pass.bin", "--out", tmp_path / "got.json", status=3)
    first, second = json.loads((tmp_path / "got.json").read_text())
    link = first["downlink"]
    assert (first["status"], link["lost"], link["repeated"], link["reordered"], link["damaged"]) == (
        "degraded",
        20,
        1,
        1,
        1,
    )
    assert (second["frame_id"], second["status"]) == ("next", "ok") and "20 lost" in done.err


def test_no_flipped_bit_gives_a_wrong_ship_or_costs_another_packet():
    stream = b"".join(encode(result(30), max_packet=300))
    truth = decode(stream).results[0]["detections"]
    for bit in np.random.default_rng(0).integers(0, 8 * len(stream), 1000):
        received = decode(stream[: bit // 8] + bytes([stream[bit // 8] ^ 1 << bit % 8]) + stream[bit // 8 + 1 :])
        got = received.results[0]["detections"]
        assert not received.whole and len(got) == 20 and all(ship in truth for ship in got)


@given(st.binary(max_size=200), st.integers(6, 80))
def test_any_bytes_under_a_good_crc_decode_or_count_as_damage(noise, position):
    packet = encode(result(2))[0][:-2]
    body = (packet[:position] + noise + packet[position + len(noise) :])[: len(packet)]
    received = decode(body + binascii.crc_hqx(body, 0xFFFF).to_bytes(2, "big"))
    assert json.dumps(received.results) and received.packets + received.damaged == 1


def test_long_names_are_cut_visibly_and_stay_distinct():
    names = [f"S1A_IW_GRDH_1SDV_20180716T004042_20180716T004107_022812_02792A_{end}" for end in ("FD5B", "FD5C")]
    first, second = (decode(encode(result(3, frame_id=name))).results[0]["frame_id"] for name in names)
    assert first != second and first.startswith("S1A_IW_GRDH") and "~" in first


@pytest.mark.parametrize("options", [{"apid": 2047}, {"max_packet": 50}, {"budget": 10}])
def test_impossible_settings_are_refused(options):
    with pytest.raises(InputError, match=next(iter(options))):
        encode(result(), **options)


def test_an_independent_reader_finds_the_documented_layout(cli, tmp_path):
    ccsdspy = pytest.importorskip("ccsdspy")
    sent = result(1)
    (tmp_path / "r.json").write_text(json.dumps(sent))
    cli("downlink", "encode", tmp_path / "r.json", "--out", tmp_path / "p.bin", "--apid", 321, "--sequence", 16385)
    layout = (
        "version:8 flags:8 time:-64 bundle:64 message:32 found:32 sent:32 first:32 working:16 text_length:8 text "
        "left:-24 top:-24 width:16 height:16 lon:-32 lat:-32 score:16 class:8 sources:16 crc:16"
    )
    fields = [
        ccsdspy.PacketField(name=name, data_type="int" if int(bits) < 0 else "uint", bit_length=abs(int(bits)))
        if bits
        else ccsdspy.PacketArray(name=name, data_type="uint", bit_length=8, array_shape="text_length")
        for name, _, bits in (field.partition(":") for field in layout.split())
    ]
    data = (tmp_path / "p.bin").read_bytes()
    read = {name: values[0] for name, values in ccsdspy.VariableLength(fields).load(io.BytesIO(data), True).items()}
    ship = sent["detections"][0]
    assert (read["CCSDS_APID"], read["CCSDS_SEQUENCE_COUNT"], read["found"], read["working"]) == (321, 1, 1, 3)
    assert (read["time"], read["bundle"]) == (1798859045678901, 0x0123456789ABCDEF)
    assert bytes(read["text"].tolist()) == b"41\x1eoptical\x1fsar\x1eship"
    assert (read["left"], read["lat"]) == (round(ship["box"][0]), round(ship["lat"] * 1e7))
    assert read["crc"] == binascii.crc_hqx(data[:-2], 0xFFFF)
