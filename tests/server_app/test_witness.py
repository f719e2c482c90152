import pytest

from fedatlas.protocol.messages import Reply, ReplyHeader, SiteInfo
from fedatlas.server_app.compose import compose_settings
from fedatlas.server_app.exchange.receipts import ReceiptRecorder
from fedatlas.settings.dataset import DataSpec
from fedatlas.storage.records import CoordinatorRecords
from tests.consortium_support import Node

NODES = [Node(2, "north", b"admitted"), Node(3, "", b"registered by hand")]
INFO = SiteInfo(name="site-0", index=0, spec=DataSpec(num_features=1, num_classes=2), examples=1, device="cpu")


def test_a_key_with_no_name_takes_part_only_where_none_is_admitted_by_name(tmp_path):
    settings = compose_settings([])
    assert ReceiptRecorder(settings, CoordinatorRecords(tmp_path).begun()).meet(NODES) == {2}
    assert ReceiptRecorder(settings, None).meet(NODES) == {2, 3}


@pytest.mark.parametrize(("aggregation", "name"), [("plain", "north"), ("secure", None)])
def test_in_a_trial_a_part_goes_by_its_keys_name_unless_it_has_signed_with_its_own(aggregation, name):
    recorder = ReceiptRecorder(compose_settings(["dataset=families", f"privacy.aggregation={aggregation}"]), None)
    recorder.meet(NODES)
    header = recorder.heard(2, Reply(ReplyHeader(info=INFO))).header
    assert (header.info and header.info.name, header.failure is None) == (name, bool(name))
